"""Physics-informed neural networks: the states as a network, trained on the data and the equations."""
