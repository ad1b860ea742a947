"""The functions behind the commands and the notebooks. `pipeline_lib` itself exports the public ones."""
