package form

// ExactGELU is exactGELUSeries of package cpu.
var ExactGELU = []float32{-3.611234e-9, 2.6689287e-7, -7.93822e-6, 1.1048032e-4, 6.625997e-5, -7.266857e-2, -1.5957685}
