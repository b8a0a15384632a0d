package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	gossh "golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"qalsh/runner/ssh/vault"
)

const (
	// connectSeconds bounds each hop's connection and login, where ConnectTimeout does not.
	connectSeconds = 10
	// maxDialTime bounds a whole route.
	maxDialTime = 2 * time.Minute
)

// Access is all that logging in to a host takes.
type Access struct {
	Target
	// Pins is the known_hosts file of the keys that an operator has confirmed.
	Pins    string
	Secrets func() ([]vault.Secret, error)
}

// dialling is one attempt at a route.
type dialling struct {
	Access
	// expected are fingerprints to pin if an unknown host shows them, and shown those that hosts did show.
	expected, shown []string
	warnings        []string
}

// networkError is a failure that may pass by itself, and costs a host no failed login.
type networkError struct{ error }

func (d *dialling) dial(ctx context.Context) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, maxDialTime)
	defer cancel()
	route, err := d.route(ctx)
	if err != nil {
		return nil, err
	}
	secrets, err := d.Secrets()
	if err != nil {
		return nil, err
	}
	l := newLink(route[len(route)-1])
	for _, h := range route {
		d.warnings = append(d.warnings, h.warnings()...)
		if err := d.extend(ctx, l, h, secrets); err != nil {
			l.close()
			return nil, err
		}
	}
	go l.keepAlive()
	return l, nil
}

// extend takes a link one hop further.
func (d *dialling) extend(ctx context.Context, l *link, h *hop, secrets []vault.Secret) error {
	var first error
	// A fingerprint does not say its key's type, so each type is asked for in turn.
	for passed := []string(nil); ; {
		err := d.logIn(ctx, l, h, secrets, passed)
		unknown, isUnknown := errors.AsType[*UnknownKeyError](err)
		_, gone := errors.AsType[networkError](err)
		switch {
		case first != nil && gone:
			return first
		case !isUnknown || len(d.expected) == 0:
			return err
		case slices.Contains(d.expected, unknown.Fingerprint()):
			if err := unknown.Pin(d.Pins); err != nil {
				return err
			}
			return d.logIn(ctx, l, h, secrets, passed)
		}
		first, passed = cmp.Or(first, err), append(passed, unknown.key.Type())
	}
}

func (d *dialling) logIn(ctx context.Context, l *link, h *hop, secrets []vault.Secret, passed []string) error {
	known, err := loadHostKeys(h, d.KnownHosts, d.Pins)
	if err != nil {
		return err
	}
	config, err := h.clientConfig()
	if err != nil {
		return err
	}
	config.HostKeyAlgorithms = slices.DeleteFunc(known.prefer(config.HostKeyAlgorithms), func(name string) bool { return slices.Contains(passed, keyType(name)) })
	if len(config.HostKeyAlgorithms) == 0 {
		return networkError{errors.New("the host has no other kind of key")}
	}
	offered, err := gather(h, h == l.host, secrets)
	if err != nil {
		return err
	}
	defer offered.close()
	var hostKey gossh.PublicKey
	var keyErr error
	config.Auth = offered.methods
	config.HostKeyCallback = func(_ string, _ net.Addr, key gossh.PublicKey) error {
		if hostKey == nil {
			hostKey, keyErr = key, known.verify(key)
			d.shown = append(d.shown, gossh.FingerprintSHA256(plainKey(key)))
			return keyErr
		}
		if !sameKey(key, hostKey) { // a later key exchange
			return ErrKeyChanged
		}
		return nil
	}

	ctx, cancel := context.WithDeadline(ctx, h.deadline())
	defer cancel()
	wire, err := connect(ctx, l.client, h)
	if err != nil {
		return networkError{fmt.Errorf("cannot connect to %s: %w", h, err)}
	}
	if h == l.host {
		wire = heeded{wire, l}
	}
	inTime := context.AfterFunc(ctx, func() { wire.Close() })
	conn, channels, requests, err := gossh.NewClientConn(wire, known.name, config)
	switch {
	case !inTime():
		return networkError{fmt.Errorf("%s did not answer in time", h)}
	case keyErr != nil:
		return fmt.Errorf("%s: %w", h, keyErr)
	case err != nil && hostKey != nil && !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET):
		return &offered.failure
	case err != nil:
		return networkError{fmt.Errorf("%s: %w", h, err)}
	}
	l.client = gossh.NewClient(conn, channels, requests)
	l.route = append(l.route, l.client)
	return nil
}

func (h *hop) deadline() time.Time {
	return time.Now().Add(time.Duration(h.number("connecttimeout", connectSeconds)) * time.Second)
}

func (h *hop) clientConfig() (*gossh.ClientConfig, error) {
	ours, config := gossh.SupportedAlgorithms(), &gossh.ClientConfig{User: h.get("user")}
	var failures [4]error
	config.Ciphers, failures[0] = h.algorithms("ciphers", ours.Ciphers)
	config.MACs, failures[1] = h.algorithms("macs", ours.MACs)
	config.KeyExchanges, failures[2] = h.algorithms("kexalgorithms", ours.KeyExchanges)
	config.HostKeyAlgorithms, failures[3] = h.algorithms("hostkeyalgorithms", ours.HostKeys)
	return config, errors.Join(failures[:]...)
}

// connect opens a stream to a hop: through the one before it, through its ProxyCommand, or directly.
func connect(ctx context.Context, through *gossh.Client, h *hop) (net.Conn, error) {
	if through != nil {
		return through.DialContext(ctx, "tcp", h.address())
	}
	if command := h.get("proxycommand"); command != "" {
		return startProxy(h.tokens(command))
	}
	var dialer net.Dialer
	if from := h.get("bindaddress"); from != "" {
		local, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(from, "0"))
		if err != nil {
			return nil, fmt.Errorf("BindAddress: %w", err)
		}
		dialer.LocalAddr = local
	}
	network := strings.NewReplacer("inet6", "tcp6", "inet", "tcp4", "any", "tcp").Replace(cmp.Or(h.get("addressfamily"), "any"))
	conn, err := dialer.DialContext(ctx, network, h.address())
	if err != nil {
		return nil, err
	}
	raw, err := conn.(*net.TCPConn).SyscallConn()
	return quickAck{conn, raw}, err
}

// quickAck acknowledges at once. An sshd that leaves Nagle's algorithm on would
// otherwise hold a command's last bytes for 40 ms.
type quickAck struct {
	net.Conn
	raw syscall.RawConn
}

func (c quickAck) Read(into []byte) (int, error) {
	_ = c.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) }) // only a hint
	return c.Conn.Read(into)
}

// proxied is the stream of a ProxyCommand, which ends with it.
type proxied struct {
	net.Conn
	process *os.Process
}

func startProxy(line string) (net.Conn, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "proxy"), os.NewFile(uintptr(ends[1]), "proxy")
	defer ours.Close()
	defer theirs.Close()
	command := exec.Command("/bin/sh", "-c", "exec "+line)
	command.Stdin, command.Stdout = theirs, theirs
	if err := command.Start(); err != nil {
		return nil, err
	}
	go func() { _ = command.Wait() }() // its end shows as the stream's
	conn, err := net.FileConn(ours)
	return proxied{conn, command.Process}, err
}

func (p proxied) Close() error {
	_ = p.process.Signal(syscall.SIGHUP) // it may have exited
	return p.Conn.Close()
}

// Visit is what a login found.
type Visit struct {
	// Account has only its Name unless the login succeeded.
	Account Account
	// Warnings name the settings of ssh_config that are not applied.
	Warnings []string
}

// Try logs in once. A host whose key is not known is pinned if it shows one of
// the fingerprints, each of which must be some host's on the way.
func (a Access) Try(ctx context.Context, fingerprints []string) (Visit, error) {
	d := dialling{Access: a, expected: fingerprints}
	l, err := d.dial(ctx)
	visit := Visit{Warnings: d.warnings}
	if err == nil {
		defer l.close()
	}
	refused, _ := errors.AsType[*LoginError](err)
	if err != nil && refused == nil {
		return visit, err
	}
	for _, fingerprint := range fingerprints {
		if !slices.Contains(d.shown, fingerprint) && (refused == nil || refused.Jump == "") {
			return visit, fmt.Errorf("%w: it is %s, and not %s", ErrKeyChanged, d.shown[len(d.shown)-1], fingerprint)
		}
	}
	if refused != nil {
		if h, err := a.resolve(ctx, a.Destination); err == nil {
			visit.Account.Name = h.get("user")
		}
		return visit, refused
	}
	ctx, cancel := context.WithDeadline(ctx, l.host.deadline())
	defer cancel()
	defer context.AfterFunc(ctx, l.close)()
	s, err := l.openSession()
	if err == nil {
		_, visit.Account, err = startSupervisor(s)
	}
	return visit, err
}
