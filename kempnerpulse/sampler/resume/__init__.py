"""How a sampler goes on with the journal of one that died. No other sampler loads this."""
