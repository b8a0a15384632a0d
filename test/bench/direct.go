package main

import (
	"context"
	"fmt"
	"path/filepath"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/test/rig"
)

// directHost times a whole paid call to a device that is reached through the same sshd as the bare command.
func (b *bench) directHost() error {
	const name = "direct"
	home := rig.Home{Binary: b.caller.Binary, Dir: filepath.Join(b.dir, name)}
	device, err := home.Serve(name, fmt.Sprintf(benchPolicy, b.work), b.sshd.InitFlags()...)
	if err != nil {
		return err
	}
	b.undo = append(b.undo, device.Stop)
	if err := device.Pair(b.caller, "agent"); err != nil {
		return err
	}
	if _, err := home.Run("topup", "agent", "100000000", "--daily-cap", "100000000"); err != nil {
		return err
	}
	call := func(action events.Action) call {
		return func() error {
			result, err := b.client.Do(context.Background(), client.Request{Device: name, Action: action})
			if err == nil && (result.Status != events.Exited || *result.Exit != 0 || result.Cost == 0 || result.Anchor == nil) {
				err = fmt.Errorf("%s: %s %v %s", &action, result.Status, result.Refusal, result.Stderr)
			}
			return err
		}
	}
	for _, row := range []struct {
		title, bare string
		action      events.Action
	}{
		{"Direct host, median", program, events.Action{Argv: []string{program}}},
		{"Direct host, pipeline of three", pipeline, events.Action{Line: pipeline}},
	} {
		times, err := b.medians(1000, call(row.action), func() error { _, err := b.overSSH(row.bare); return err })
		if err != nil {
			return err
		}
		printRow(row.title, milliseconds(times[0]), "SSH "+milliseconds(times[1]), fmt.Sprintf("%+.2f ms", (times[0]-times[1]).Seconds()*1000))
	}
	return nil
}
