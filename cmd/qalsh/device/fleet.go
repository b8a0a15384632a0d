package device

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/journal"
	"qalsh/bus/relay"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/stages"
)

// serveAgainAfter is the pause after a relay has turned down a connected device's subscriptions.
const serveAgainAfter = 2 * time.Second

// loadFleet returns nil for a lone device.
func (p place) loadFleet() (*stages.Fleet, error) {
	membership, err := fleet.LoadMembership(p.home, identity.Device, p.name)
	switch {
	case errors.Is(err, fleet.ErrNoFleet):
		return nil, nil
	case err != nil:
		return nil, err
	case membership.Card == nil || membership.Card.Enrolment.Body.Name != p.name:
		// Grants and earnings go by name.
		return nil, fmt.Errorf("%s was not enrolled under that name: give its folder in %s its first name back", p.name, p.home.Dir(identity.Device, ""))
	}
	return &stages.Fleet{Hub: membership.Hub, Labels: membership.Card.Enrolment.Body.Labels}, nil
}

// checkPortless reports whether the device is in a fleet, and refuses the options that then mean nothing.
func (p place) checkPortless(options ServeOptions) (enrolled bool, err error) {
	joined, err := p.loadFleet()
	if joined != nil && (options.Listen != "" || options.Advertise != "") {
		err = fmt.Errorf("%s is in a fleet, so it dials its hub and opens no port: callers reach it through the hub. Leave out --listen and --advertise", p.name)
	}
	return joined != nil, err
}

func (d *daemon) withWayBack(err error) error {
	if d.fleet != nil && errors.Is(err, journal.ErrDamaged) {
		return fmt.Errorf("%w. The hub has an archive of it: `qalsh restore --from-hub %s`", err, d.name)
	}
	return err
}

// dialHub returns at once, whether or not the hub is up.
func (d *daemon) dialHub(ctx context.Context) (err error) {
	if d.fleet != nil && d.runner != nil {
		d.log.Info("dialling the hub", "device", d.name)
		d.fleet.Conn, err = relay.Connect(ctx, d.fleet.Hub.Relay, d.self, relay.Options{Forever: true, Log: d.log})
	}
	return err
}

func (d *daemon) isOwner(login identity.Key) bool {
	return d.fleet != nil && login == d.fleet.Hub.Owner.Login
}

// relayed is a device's succession of listeners on its hub.
type relayed struct {
	stop    context.CancelFunc
	stopped chan struct{}
}

func (r *relayed) close() {
	if r != nil {
		r.stop()
		<-r.stopped
	}
}

// serveFleet is wait for a device in a fleet. It also ends if the log is not the archived one.
func (d *daemon) serveFleet(ctx context.Context) error {
	// The listener outlasts ctx, so that the results of what is stopped get out.
	listening, stop := context.WithCancel(context.Background())
	d.relayed = &relayed{stop: stop, stopped: make(chan struct{})}
	go func() {
		defer close(d.relayed.stopped)
		d.listenOnHub(listening)
	}()

	ctx, cancel := context.WithCancelCause(ctx)
	forked := make(chan error, 1)
	go func() {
		forked <- d.pipeline.AwaitFork(ctx)
		cancel(errors.New("its log is not the archived one"))
	}()
	err := d.wait(ctx, false)
	cancel(nil)
	return errors.Join(err, <-forked)
}

// listenOnHub serves on each connection once the notices have been applied on it. Until then the device is offline.
func (d *daemon) listenOnHub(ctx context.Context) {
	announce := sync.OnceFunc(d.announce)
	for ctx.Err() == nil {
		line, err := d.pipeline.AwaitHub(ctx)
		if err != nil {
			return
		}
		listener, err := channel.ServeRelay(d.fleet.Conn, d.self, d.accept)
		if err != nil {
			d.log.Warn("cannot serve through the hub; trying again", "error", err)
			select {
			case <-time.After(serveAgainAfter):
			case <-line.Lost():
			case <-ctx.Done():
			}
			continue
		}
		announce()
		select {
		case <-line.Lost(): // even if the listener came up on the next connection
		case <-listener.Done():
		case <-ctx.Done():
		}
		listener.Close()
		<-listener.Done()
	}
}

func (x *exchange) inviteThroughHub(order events.InviteOrder) (string, error) {
	if order.Address != identity.RelayAddress {
		return "", invalid("%s is in a fleet and opens no port, so its invites pair through the hub: leave out --address", x.name)
	}
	if order.Agent == fleet.OwnerName {
		return "", invalid("in the log of %s, %s is the name of the fleet's owner: invite the agent under another", x.name, fleet.OwnerName)
	}
	invite, err := x.pipeline.Invite(x.caller.Name, order)
	if err != nil {
		return "", err
	}
	invite.Via = &identity.Via{Relay: x.fleet.Hub.Relay, Hub: x.fleet.Hub.Keys}
	return invite.Token(), x.pipeline.AdmitGuests(x.ctx, identity.Key{})
}
