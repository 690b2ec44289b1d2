"""From stored facts to joules, grams of CO2 and money."""
