mlflow:
  _target_: lightning.pytorch.loggers.MLFlowLogger
  experiment_name: vision-uq
