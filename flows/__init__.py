"""What people run: the flows, the command line, deployments and the local stack."""
