project('jobs', 'c', 'cpp')
dependency('mpi', language: 'cpp')
executable('jobs', '../c/jobs.c', dependencies: dependency('mpi', language: 'c'))
