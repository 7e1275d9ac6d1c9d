"""What both packages rest on: files, extras, cores and commands; checkpoints, SOAP and torchrun."""
