"""Starting, finding and steering jobs: the layer under the command line and the tools."""
