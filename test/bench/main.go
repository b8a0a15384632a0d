// Command bench times qalsh and OpenSSH side by side on loopback, in turns.
// qalsh runs as it ships: sync on, a price of 1 cent, every receipt verified.
//
//	go run ./test/bench [-only NAME,NAME] [-scale 1]
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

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
}

func main() {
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
	only := flag.String("only", strings.Join(names, ","), "the suites to run")
	scale := flag.Float64("scale", 1, "multiplies the number of calls")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			return fmt.Errorf("no suite named %q: choose from %s", name, strings.Join(names, ", "))
		}
	}

	b := &bench{scale: *scale}
	defer func() { err = errors.Join(err, b.close()) }()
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
