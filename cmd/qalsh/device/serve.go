package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"qalsh/bus"
	"qalsh/events/identity"
)

const (
	// lockWait is how long to wait for a process that has the log open for a moment, or is stopping.
	lockWait = 30 * time.Second
	lockPoll = 5 * time.Millisecond
	// idleExit is how long an on-demand daemon outlasts its last call.
	idleExit = 5 * time.Minute
)

// ServeOptions says how a daemon is reached.
type ServeOptions struct {
	// VaultPassphrase is asked only if a direct host's vault needs one.
	VaultPassphrase func() ([]byte, error)

	Listen     string // "" is DefaultListen
	Advertise  string // the address that invites carry; "" follows Listen
	PolicyFile string
	// OnDemand opens no port, and exits when the daemon has been idle.
	OnDemand bool
	// Lazy starts the worker at the first request, for a process that serves many
	// devices. A policy that cannot be enforced then shows only as a refusal.
	Lazy bool
	Log  *slog.Logger
}

var errServing = errors.New("already serving")

// Serve runs a device's daemon until ctx ends or an operator stops it.
func Serve(ctx context.Context, home identity.Home, name string, options ServeOptions) (err error) {
	p := place{home, name}
	self, err := home.Load(identity.Device, name)
	if err != nil {
		return err
	}
	s, err := p.settingsFor(options)
	if err != nil {
		return err
	}
	listen := cmp.Or(options.Listen, DefaultListen)
	if enrolled, err := p.checkPortless(options); err != nil {
		return err
	} else if enrolled {
		listen = ""
	}
	if options.OnDemand {
		listen = ""
	} else if version := p.watch(s).Current(); version.Err != nil {
		return version.Err // its operator is watching; an on-demand daemon tells its callers instead
	}

	var d *daemon
	err = p.whenFree(ctx, func() (err error) {
		d, err = p.lock(self, listen, p.socket(), options.Log)
		return err
	})
	switch {
	case errors.Is(err, errServing) && options.OnDemand:
		return nil
	case errors.Is(err, errServing):
		return fmt.Errorf("%s is already being served; stop that daemon first with `qalsh device-stop %s`", name, name)
	case err != nil:
		return err
	}
	defer func() { err = errors.Join(err, d.close()) }()

	s.Address = cmp.Or(options.Advertise, reachableAt(d.server.Addr()))
	if last, _ := p.settings(); last != s {
		if err := p.saveSettings(s); err != nil {
			return err
		}
	}
	d.settings = s
	if d.runner, err = d.newRunner(options.VaultPassphrase); err != nil {
		return err
	}
	if err := d.boot(ctx); err != nil {
		return err
	}
	if !options.Lazy {
		if err := d.pipeline.Prepare(); err != nil && !options.OnDemand {
			return err
		}
	}
	if d.fleet != nil {
		return d.serveFleet(ctx)
	}
	d.announce()
	return d.wait(ctx, options.OnDemand)
}

func (d *daemon) announce() {
	d.log.Info("ready", "device", d.name, "id", d.self.SignKey().Fingerprint(), "listen", cmp.Or(d.server.Addr(), "none"), "invites", d.address())
}

func (p place) settingsFor(options ServeOptions) (settings, error) {
	s, err := p.settings()
	if err != nil {
		return s, err
	}
	if options.Advertise != "" {
		if err := checkAddress(options.Advertise); err != nil {
			return s, err
		}
	}
	if s.PolicyFile = options.PolicyFile; s.PolicyFile != "" {
		s.PolicyFile, err = filepath.Abs(s.PolicyFile)
	}
	return s, err
}

func (d *daemon) wait(ctx context.Context, onDemand bool) error {
	var check <-chan time.Time
	if onDemand {
		check = time.Tick(time.Second)
	}
	for {
		select {
		case <-ctx.Done():
			d.log.Info("stopping", "cause", context.Cause(ctx))
			return nil
		case <-d.stop:
			d.log.Info("stopping", "cause", "an operator's order")
			return nil
		case <-d.journal.Failed():
			return nil // closing the pipeline reports why
		case <-check:
			// Nobody could reach or stop a daemon whose home has been deleted.
			if _, err := os.Lstat(d.socket()); err != nil || d.idleFor() >= idleExit {
				d.log.Info("stopping", "cause", "idle")
				return nil
			}
		}
	}
}

// whenFree calls take until the store is not locked. It gives errServing if a daemon holds the lock.
func (p place) whenFree(ctx context.Context, take func() error) error {
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	for {
		err := take()
		if !errors.Is(err, bus.ErrLocked) {
			return err
		}
		if p.answers() {
			return errServing
		}
		select {
		case <-time.After(lockPoll):
		case <-ctx.Done():
			return fmt.Errorf("another qalsh command has the log of %s open; try again when it has ended: %w", p.name, err)
		}
	}
}

// answers reports whether a daemon listens on the device's socket.
func (p place) answers() bool {
	conn, err := bus.DialSocket(context.Background(), p.socket())
	return err == nil && conn.Close() == nil
}

// address is the one that invites carry.
func (d *daemon) address() string {
	if d.fleet != nil {
		return identity.RelayAddress
	}
	if d.settings.OnDemand {
		return cmp.Or(d.settings.Address, identity.SocketAddress)
	}
	return cmp.Or(d.settings.Address, DefaultListen)
}

// reachableAt replaces a wildcard, which no caller can dial, with this machine's name.
func reachableAt(listen string) string {
	host, port, err := net.SplitHostPort(listen)
	if err != nil || !net.ParseIP(host).IsUnspecified() {
		return listen
	}
	if name, err := os.Hostname(); err == nil {
		return net.JoinHostPort(name, port)
	}
	return listen
}

func checkAddress(address string) error {
	if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("callers cannot dial %q: write the address as HOST:PORT, such as devbox.example.com:8830", address)
	}
	return nil
}
