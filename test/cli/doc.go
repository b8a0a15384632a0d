// Package cli tests the command line with the scripts in testdata, which run the
// real binary. Each has an empty $QALSH_HOME, and these commands beside testscript's:
//
//	status N CMD...          run a program that must exit with status N
//	json PATH VALUE          the JSON on stdout has this JSON value at a path such as 0.argv.1
//	keep NAME [PATH]         set a variable to stdout, or to the string at a path in it
//	eventually REGEXP CMD... run a program until its output matches
//	spawn CMD...             start a program that writes to spawned.out and spawned.err
//	signal INT|TERM          signal that program
//	reap N                   wait for it to exit with status N
//	serve NAME               serve a device on a free loopback port, or its former one, and set $ADDR
//	devbox POLICY            create and serve a device "devbox" that starts commands in
//	                         $WORK/work, and pair an agent "worker" that has 500 cents
//	suspend NAME             freeze a served device's daemon for the rest of the script
//
// Every daemon is stopped when its script ends.
package cli
