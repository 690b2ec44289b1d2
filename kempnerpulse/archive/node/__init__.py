"""What the sealer and the publisher do on a compute node."""
