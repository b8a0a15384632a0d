package device

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
)

// The device and the agent that the first run creates.
const (
	Local      = "local"
	LocalAgent = "me"
	// localCredit, in cents, is given once.
	localCredit = 5000
)

// EnsureLocal creates the device `local` and its agent `me` on first use, and pairs them.
func EnsureLocal(ctx context.Context, home identity.Home) error {
	return place{home, Local}.ensure(ctx, LocalAgent, InitOptions{}, localCredit)
}

// EnsureWorkspace returns the on-demand device that is sandboxed to dir,
// creating it, and pairing it with agent, on first use.
func EnsureWorkspace(ctx context.Context, home identity.Home, agent, dir string) (device string, err error) {
	if dir, err = realFolder(dir); err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(dir))
	base := strings.Trim(regexp.MustCompile(`[^A-Za-z0-9]+`).ReplaceAllString(filepath.Base(dir), "-"), "-")
	device = fmt.Sprintf("workspace-%.24s-%x", base, sum[:4])
	return device, place{home, device}.ensure(ctx, agent, InitOptions{Preset: "workspace", Workdir: dir}, 0)
}

// ensure takes each step that is missing, so a set-up that was cut short is finished by the next.
func (p place) ensure(ctx context.Context, agent string, options InitOptions, credit int64) error {
	if paired, err := p.pairedWith(agent); paired || err != nil {
		return err
	}
	unlock, err := lockHome(p.home)
	if err != nil {
		return err
	}
	defer unlock()
	if paired, err := p.pairedWith(agent); paired || err != nil {
		return err
	}
	if !p.home.Has(identity.Device, p.name) {
		if p.hasPolicyFile() {
			options = InitOptions{}
		}
		if _, err := p.create(options, settings{OnDemand: true}); err != nil {
			return err
		}
	}
	if !p.home.Has(identity.Agent, agent) {
		if _, err := client.InitAgent(p.home, agent); err != nil {
			return err
		}
	}
	return p.pair(ctx, agent, credit)
}

func (p place) pairedWith(agent string) (bool, error) {
	pin, err := p.home.Pin(agent, p.name)
	switch {
	case errors.Is(err, identity.ErrNotPinned):
		return false, nil
	case err != nil:
		return false, err
	}
	// A pin of a socket is stale if the device's folder has been deleted.
	return pin.Address != identity.SocketAddress || p.home.Has(identity.Device, p.name), nil
}

func (p place) pair(ctx context.Context, agent string, credit int64) (err error) {
	if err := Wake(ctx, p.home, p.name); err != nil {
		return err
	}
	operator, err := Operate(ctx, p.home, p.name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, operator.Close()) }()
	token, err := operator.Invite(ctx, events.InviteOrder{Agent: agent, Address: identity.SocketAddress})
	if err != nil {
		return err
	}
	if credit > 0 {
		if _, err := operator.Topup(ctx, events.Transfer{Agent: agent, Cents: credit, Ref: "first-run"}); err != nil {
			return err
		}
	}
	caller, err := client.Open(client.Options{Home: p.home, Agent: agent})
	if err != nil {
		return err
	}
	_, err = caller.Accept(ctx, token, true)
	return errors.Join(err, caller.Close())
}

// lockHome lets one process at a time set a home up.
func lockHome(home identity.Home) (unlock func(), err error) {
	if err := os.MkdirAll(string(home), 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(string(home), "setup.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return func() { lock.Close() }, nil
}
