package client_test

import (
	"context"
	"fmt"
	"log"

	"qalsh/bus/client"
)

// This needs an agent that is paired with devbox. The example in test/example
// makes its own device, and runs with `go test ./test/example -v`.
func Example() {
	c, err := client.Open(client.Options{Agent: "worker"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	result, err := c.Exec(context.Background(), "devbox", "uptime")
	switch {
	case err != nil:
		fmt.Println(err) // says whether it may have run
	case result.Refusal != nil:
		fmt.Println(result.Refusal)
	default:
		fmt.Printf("%s%d cents, receipt %s\n", result.Stdout, result.Cost, result.Transcript)
	}
}
