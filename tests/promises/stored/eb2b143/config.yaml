format_version: 1
env: Pendulum-v1
agent: em-td3
steps: 130
hidden: 8,8
batch_size: 8
warmup_steps: 40
train_every: 20
memory_size: 1e3
eval_every: 100
eval_episodes: 1
env_kwargs: {max_episode_steps: 25}
wrappers: [NormalizeReward, {FrameSkip: {skip: 1}}]
