project('hello', 'c', 'cpp', 'fortran')
foreach each : [['c', 'c', 'c'], ['cxx', 'cpp', 'cpp'], ['f', 'f90', 'fortran']]
  mpi = dependency('mpi', language: each[2], method: 'config-tool')
  executable('hello_' + each[0], 'hello.' + each[1], dependencies: mpi)
endforeach
