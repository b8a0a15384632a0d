// Package test holds what crosses packages: the direction of imports here, and
// in its subfolders the CLI's scripts, tests of real daemons, and the benchmark.
package test
