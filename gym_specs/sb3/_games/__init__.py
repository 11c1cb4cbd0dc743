"""Games of several players, as batches: PettingZoo's two kinds, their opponents and self-play."""
