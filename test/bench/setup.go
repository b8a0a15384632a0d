package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/crypto/ssh"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/test/rig"
)

const deviceName = "bench"

// benchPolicy lifts only the rate limits, which would otherwise be what is measured.
const benchPolicy = `
workdir: %[1]q
allowed_commands:
  - {argv: [/usr/bin/true], exact: true}
allow_commands: ["/usr/bin/seq *", "/usr/bin/tr *", "/usr/bin/wc *"]
files: {write: [%[1]q]}
cost_cents: 1
max_requests_per_s: 100000
`

// bench is a qalsh daemon and an sshd, with a connection open to each.
type bench struct {
	scale  float64
	dir    string
	work   string // the folder that both may write in
	caller rig.Home
	device *rig.Device
	client *client.Client
	sshd   *sshd
	ssh    *ssh.Client
	undo   []func() error
}

func (b *bench) start() (err error) {
	if b.dir, err = os.MkdirTemp("", "qalsh-bench-"); err != nil {
		return err
	}
	b.undo = append(b.undo, func() error { return os.RemoveAll(b.dir) })
	if err := requireDisk(b.dir); err != nil {
		return err
	}
	b.work = filepath.Join(b.dir, "work")
	if err := os.Mkdir(b.work, 0o700); err != nil {
		return err
	}
	if b.sshd, err = startSSHD(b.dir); err != nil {
		return err
	}
	b.undo = append(b.undo, b.sshd.Stop)
	if b.ssh, err = b.sshd.dial(); err != nil {
		return err
	}
	b.undo = append(b.undo, b.ssh.Close)
	return b.startQalsh()
}

func (b *bench) startQalsh() error {
	binary, err := rig.Build(b.dir, false)
	if err != nil {
		return err
	}
	b.caller = rig.Home{Binary: binary, Dir: filepath.Join(b.dir, "caller")}
	home := rig.Home{Binary: binary, Dir: filepath.Join(b.dir, "device")}
	if b.device, err = home.Serve(deviceName, fmt.Sprintf(benchPolicy, b.work)); err != nil {
		return err
	}
	b.undo = append(b.undo, b.device.Stop)
	if err := b.device.Pair(b.caller, "agent"); err != nil {
		return err
	}
	if _, err := home.Run("topup", "agent", "100000000", "--daily-cap", "100000000"); err != nil {
		return err
	}
	if b.client, err = b.caller.Client("agent"); err != nil {
		return err
	}
	// Revoking the agent frees its chats' memory.
	b.undo = append(b.undo, func() error { _, err := home.Run("revoke", deviceName, "agent"); return err }, b.client.Close)
	return nil
}

// unwind undoes all but the first so many steps, and adds any failure to err.
func (b *bench) unwind(keep int, err *error) {
	for _, undo := range slices.Backward(b.undo[keep:]) {
		*err = errors.Join(*err, undo())
	}
	b.undo = b.undo[:keep]
}

// do makes one call, and fails unless it succeeded, was paid for and has a receipt.
func (b *bench) do(action events.Action) (*events.Result, error) {
	result, err := b.client.Do(context.Background(), client.Request{Device: deviceName, Action: action})
	if err == nil && (result.Status != events.Exited || *result.Exit != 0 || result.Cost == 0 || result.Anchor == nil) {
		err = fmt.Errorf("%s: %s %v %s", &action, result.Status, result.Refusal, result.Stderr)
	}
	return result, err
}

func (b *bench) overSSH(line string) (string, error) {
	session, err := b.ssh.NewSession()
	if err != nil {
		return "", err
	}
	defer session.Close()
	output, err := session.Output(line)
	return string(output), err
}
