package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"qalsh/events/text"
)

// nodes is a relay's addresses, and what a connection to any of them needs.
type nodes struct {
	urls     []string
	security []nats.Option
	outside  bool
}

// CheckURLs refuses a list that is not the addresses of a relay.
func CheckURLs(urls []string) error {
	if len(urls) == 0 || len(urls) > MaxURLs {
		return fmt.Errorf("a hub has from 1 to %d addresses, and here are %d", MaxURLs, len(urls))
	}
	for _, address := range urls {
		parsed, err := url.Parse(address)
		if err != nil || parsed.Hostname() == "" || strings.Contains(address, ",") ||
			!slices.Contains([]string{"wss", "tls", "ws", "nats"}, parsed.Scheme) {
			return fmt.Errorf("%s is not a hub's address: write wss://HOST:PORT or tls://HOST:PORT", text.Quote(WithoutUser(address)))
		}
	}
	return nil
}

// WithoutUser returns a URL without the credentials in it, for tokens and messages.
func WithoutUser(address string) string {
	at := strings.LastIndex(address, "@")
	if scheme, _, ok := strings.Cut(address[:at+1], "://"); ok {
		return scheme + "://" + address[at+1:]
	}
	return address[at+1:]
}

// dial tries the nodes, but for one to avoid, in random order, which spreads the clients. It starts
// on the next when one fails or has had its head start, and keeps the first that lets it in.
func (n nodes) dial(ctx context.Context, avoid string) (*Line, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, ConnectTimeout, fmt.Errorf("no answer within %v", ConnectTimeout))
	defer cancel()
	waiting := slices.DeleteFunc(slices.Clone(n.urls), func(url string) bool { return url == avoid })
	rand.Shuffle(len(waiting), func(i, j int) { waiting[i], waiting[j] = waiting[j], waiting[i] })

	won, failed, over := make(chan *Line), make(chan error, len(waiting)), make(chan struct{})
	defer close(over)
	try := func(url string) {
		line, err := n.attempt(ctx, url)
		if err != nil {
			failed <- fmt.Errorf("%s: %w", text.Visible(WithoutUser(url)), err)
			return
		}
		select {
		case won <- line:
		case <-over:
			line.NATS.Close()
		}
	}
	var failures error
	for left := len(waiting); left > 0; {
		var next <-chan time.Time
		if len(waiting) > 0 {
			go try(waiting[0])
			waiting, next = waiting[1:], time.After(headStart)
		}
		select {
		case line := <-won:
			return line, nil
		case <-next:
		case err := <-failed:
			if errors.Is(err, ErrNotAdmitted) { // a node that is not sure says nothing, so the others would agree
				return nil, err
			}
			if left--; failures != nil {
				err = fmt.Errorf("%w; %w", failures, err)
			}
			failures = err
		}
	}
	return nil, fmt.Errorf("%w: %w", ErrUnreachable, failures)
}

func (n nodes) attempt(ctx context.Context, url string) (*Line, error) {
	d := &dialer{ctx: ctx, proxied: strings.HasPrefix(url, "ws")}
	line, err := newLine(url, func(options ...nats.Option) (*nats.Conn, error) {
		return nats.Connect(url, slices.Concat(n.security, options, []nats.Option{
			nats.SetCustomDialer(d), nats.SkipHostLookup(), nats.Timeout(ConnectTimeout),
			nats.PingInterval(PingInterval), nats.MaxPingsOutstanding(math.MaxInt32), // the wire judges silence
		})...)
	})
	var unverified *tls.CertificateVerificationError
	switch {
	case err == nil && d.keep():
		d.loggedIn.Store(true)
		return line, nil
	case ctx.Err() != nil: // which has closed the wire
		return nil, context.Cause(ctx)
	case d.err != nil:
		return nil, d.err
	case errors.Is(err, ErrCertificate):
		return nil, fmt.Errorf("%w: it is not the pinned one", ErrCertificate)
	case errors.As(err, &unverified):
		return nil, fmt.Errorf("%w: %s", ErrCertificate, text.Visible(unverified.Err.Error()))
	case errors.Is(err, nats.ErrAuthorization) && n.outside:
		return nil, fmt.Errorf("%w: set $%[2]sCREDS, or $%[2]sUSER and $%[2]sPASSWORD", errCredentials, EnvPrefix)
	case errors.Is(err, nats.ErrAuthorization):
		return nil, ErrNotAdmitted
	}
	return nil, fmt.Errorf("it hung up at login, so it is starting, stopping, full or not a hub (%.120s)", text.Visible(err.Error()))
}

// errCredentials is not ErrNotAdmitted, which says that the key was revoked.
var errCredentials = errors.New("the NATS cluster refused the credentials")
