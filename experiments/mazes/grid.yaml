# One fixed MiniGrid maze of three walls, seen whole.
env: MiniGrid-SimpleCrossingS9N3-v0
gamma: 0.9
convolutions: false
wrappers:
  - FixedSeed: {seed: 0}
  - minigrid.wrappers:FullyObsWrapper
  - minigrid.wrappers:ImgObsWrapper
