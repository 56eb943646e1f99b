"""What the tests and benchmarks share to run real programs: processes, and hosts to put them on."""
