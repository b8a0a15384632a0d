// Package example_test runs the Go client against a real device. It is here,
// and not beside the client, because the client's folder may not import a device.
package example_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"qalsh/bus/client"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

func Example() {
	home, stop := pairedHome()
	defer stop()

	c, err := client.Open(client.Options{Home: home, Agent: "worker"})
	check(err)
	defer c.Close()

	ctx := context.Background()
	result, err := c.Exec(ctx, "devbox", "echo", "hello")
	check(err) // an error says whether the command may have run
	fmt.Printf("%s, %d cent: %s", result.Status, result.Cost, result.Stdout)

	refused, err := c.Exec(ctx, "devbox", "touch", "forbidden")
	check(err) // a refusal is a result, with a receipt of its own
	fmt.Println(refused.Status, "at", refused.Refusal.Stage)

	reports, err := c.VerifyReceipts()
	check(err)
	fmt.Println(reports[0].Receipts, "receipts verified")
	// Output:
	// EXITED, 1 cent: hello
	// REFUSED at whitelist
	// 2 receipts verified
}

// pairedHome serves the device devbox on loopback, and gives the agent worker credit there.
func pairedHome() (_ identity.Home, stop func()) {
	dir, err := os.MkdirTemp("", "qalsh-example")
	check(err)
	binary, err := rig.Build(dir, false)
	check(err)
	home := rig.Home{Binary: binary, Dir: filepath.Join(dir, "home")}
	device, err := home.Serve("devbox", "allowed_commands: [[echo]]\ncost_cents: 1\n")
	check(err)
	check(device.Pair(home, "worker", "--credit", "100"))
	return identity.Home(home.Dir), func() {
		check(device.Stop())
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
