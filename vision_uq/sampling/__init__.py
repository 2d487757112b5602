"""Monte Carlo dropout for any torch model: repeatable masks, the trunk/head split and running moments."""
