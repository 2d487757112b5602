"""How good a whole mask is: its expected Dice, its areas with error bars, and the queue for review."""
