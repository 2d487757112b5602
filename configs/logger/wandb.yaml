wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  save_dir: ${out}
  project: vision-uq
