package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/runner/ssh"
)

// The exit statuses that do not come from a result.
const (
	exitCheckFailed = 1 // a policy that does not load, or a receipt or log that does not verify
	exitKeyChanged  = 4
	exitRefused     = 126
	exitInterrupted = 130
	exitFailure     = 255
)

var errInterrupted = errors.New("interrupted")

// exitStatus ends a command that has said all there is to say.
type exitStatus int

func (s exitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }

func exitWith(status int) error {
	if status == 0 {
		return nil
	}
	return exitStatus(status)
}

// unsent marks an error that came before a request left this process. The client's own errors say for themselves.
func unsent(err error) error { return fmt.Errorf("%w; nothing ran", err) }

// finish reports how a command ended, and returns the process's exit status.
func (c *cli) finish(ctx context.Context, cmd *cobra.Command, err error) int {
	if written := c.flush(); err == nil {
		err = written
	}
	status, said := errors.AsType[exitStatus](err)
	switch {
	case err == nil || errors.Is(err, syscall.EPIPE) && errors.Is(err, c.out.Flush()):
		return 0
	case !c.understood:
		c.say("%v; nothing ran (see `%s --help`)", err, cmd.CommandPath())
	case !said && (ctx.Err() == nil || !isBareInterruption(err)):
		c.say("%v", err)
	}
	switch {
	case ctx.Err() != nil:
		return exitInterrupted
	case said:
		return int(status)
	case errors.Is(err, client.ErrKeyChanged), errors.Is(err, ssh.ErrKeyChanged):
		return exitKeyChanged
	}
	return exitFailure
}

// isBareInterruption reports whether err tells users only that they pressed Ctrl-C.
func isBareInterruption(err error) bool {
	_, aboutRequest := errors.AsType[*client.Error](err)
	return !aboutRequest && errors.Is(err, context.Canceled)
}

// checkFailed reports that a check found a fault, as JSON too where that was asked for.
func (c *cli) checkFailed(status exitStatus, err error) error {
	if c.json {
		c.printJSON(struct {
			OK    bool   `json:"ok"`
			Error string `json:"error"`
		}{false, err.Error()})
	}
	c.say("%v", err)
	return status
}
