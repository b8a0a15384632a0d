package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"qalsh/events"
)

// Full paths, so that neither side's shell can use a built-in.
const (
	program  = "/usr/bin/true"
	pipeline = "/usr/bin/seq 100 | /usr/bin/tr 1 2 | /usr/bin/wc -l"
)

func process(build func() *exec.Cmd) call {
	return func() error {
		command := build()
		if err := command.Run(); err != nil {
			return fmt.Errorf("%s: %w", command, err)
		}
		return nil
	}
}

func (b *bench) sshCommand(args ...string) *exec.Cmd {
	return exec.Command("ssh", append([]string{"-F", b.sshd.config}, args...)...)
}

func (b *bench) newConnections() error {
	control := "ControlPath=" + filepath.Join(b.dir, "control")
	if err := b.sshCommand("-o", control, "-M", "-N", "-f", "host").Run(); err != nil {
		return fmt.Errorf("starting a ControlMaster: %w", err)
	}
	b.undo = append(b.undo, b.sshCommand("-o", control, "-O", "exit", "host").Run)
	times, err := b.medians(50,
		process(func() *exec.Cmd { return b.caller.Command("exec", deviceName, program) }),
		process(func() *exec.Cmd { return b.sshCommand("host", program) }),
		process(func() *exec.Cmd { return b.sshCommand("-o", control, "host", program) }),
	)
	if err != nil {
		return err
	}
	printTimes("New CLI process, new connection", "ssh", times[0], times[1])
	printTimes("New CLI process, new connection", "ssh through ControlMaster", times[0], times[2])
	return nil
}

func (b *bench) openConnections() error {
	ours := func() error { _, err := b.do(events.Action{Argv: []string{program}}); return err }
	theirs := func() error { _, err := b.overSSH(program); return err }
	if err := b.compare("Open connection, median", "SSH", 2000, ours, theirs); err != nil {
		return err
	}
	const workers, each = 8, 50
	times, err := b.medians(rounds, together(workers, each, ours), together(workers, each, theirs))
	if err != nil {
		return err
	}
	rate := func(d time.Duration) string { return fmt.Sprintf("%.0f/s", workers*each/d.Seconds()) }
	printRow("Open connection, 8 at a time", rate(times[0]), "SSH "+rate(times[1]), fmt.Sprintf("%.2f× as many", times[1].Seconds()/times[0].Seconds()))
	return nil
}

func (b *bench) pipelines() error {
	expect := func(output string, err error) error {
		if err == nil && output != "100\n" {
			err = fmt.Errorf("the pipeline printed %q", output)
		}
		return err
	}
	return b.compare("Pipeline of three commands", "SSH", 1000, func() error {
		result, err := b.do(events.Action{Line: pipeline})
		if err != nil {
			return err
		}
		return expect(result.Stdout, nil)
	}, func() error { return expect(b.overSSH(pipeline)) })
}
