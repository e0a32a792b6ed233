"""The update step, the device loader and the learner group."""
