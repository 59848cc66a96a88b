"""Real and simulated devices: transpilation, job submission, job records and error mitigation."""
