// Command bench times qalsh and OpenSSH side by side on loopback, in turns.
// qalsh runs as it ships: sync on, a price of 1 cent, every receipt verified.
//
//	go run ./test/bench [-only NAME,NAME] [-scale 1]
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"qalsh/runner"
	"qalsh/test/rig"
)

// suite is one group of rows.
type suite struct {
	name string
	run  func(*bench) error
}

var suites = []suite{
	{"connect", (*bench).newConnections},
	{"exec", (*bench).openConnections},
	{"shell", (*bench).pipelines},
	{"files", (*bench).fileTools},
	{"cp", (*bench).copies},
	{"mcp", (*bench).mcp},
	{"direct", (*bench).directHost},
	{"rules", (*bench).rules},
	{"hub", (*bench).hub},
	{"log", (*bench).log},
	{"fleet", (*bench).fleet},
	{"failover", (*bench).failover},
}

// slow suites take minutes, so they run only when named.
var slow = []string{"log", "fleet", "failover"}

func main() {
	runner.Main() // the fleet suite serves its devices in this process
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	rig.Main()
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	usual := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(slow, name) })
	only := flag.String("only", strings.Join(usual, ","), "the suites to run; these take minutes, and run only when named: "+strings.Join(slow, ", "))
	scale := flag.Float64("scale", 1, "multiplies the number of calls, devices and faults")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			return fmt.Errorf("no suite named %q: choose from %s", name, strings.Join(names, ", "))
		}
	}

	b := &bench{scale: *scale}
	defer b.unwind(0, &err)
	if err := b.start(); err != nil {
		return err
	}
	fmt.Printf("%s\n\n| | qalsh | Compared with | Ratio |\n|---|--:|--:|--:|\n", b.sshd.version)
	for _, s := range suites {
		if slices.Contains(chosen, s.name) {
			if err := s.run(b); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	return nil
}
