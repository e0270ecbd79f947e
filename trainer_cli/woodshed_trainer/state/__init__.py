"""What a run keeps on disk in order to carry on."""
