// Package hub is a fleet's hub: the registry of its members, its ledger, and
// the archive and witness of its devices' logs, all in one journal.
//
// Every node follows that journal, since its door needs the registry. One leads
// (lead.go) and answers calls; calls.go says who may make which.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"qalsh/bus/hublink"
	"qalsh/bus/hubnode"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections"
)

// ServeOptions are the choices of Serve.
type ServeOptions struct {
	// Listen is the HOST:PORT of WebSocket over TLS; by default, this node's port in
	// the set-up, or DefaultListen. ListenNATS is a further one for NATS over TLS.
	Listen, ListenNATS string
	// Advertise is where clients reach this node, as HOST:PORT or URLs, if not where it listens.
	Advertise         []string
	CertFile, KeyFile string
	// NATS names an outside cluster, to use in place of an embedded node.
	NATS []string
	Log  *slog.Logger
	// Ready, if set, is called once the hub answers through this node.
	Ready func()
}

// node is one process of a hub.
type node struct {
	home  identity.Home
	setup *setup
	name  string
	self  *identity.Secret
	hub   fleet.Hub
	log   *slog.Logger

	nats       *hubnode.Node
	advertised identity.Relay
	state      *projections.Hub
	leader     *hublink.Link
	leading    atomic.Pointer[term]
	door       door
	openDoor   func()
}

// Serve runs a home's node until ctx ends. It logs "ready" once the hub has a leader.
func Serve(ctx context.Context, home identity.Home, options ServeOptions) error {
	n, err := start(ctx, home, options)
	if err != nil {
		return err
	}
	return n.serve(ctx, options.Ready)
}

func start(ctx context.Context, home identity.Home, options ServeOptions) (*node, error) {
	s, err := loadSetup(home)
	if err != nil {
		return nil, err
	}
	advertise, err := advertisedURLs(options)
	if err != nil {
		return nil, err
	}
	n := &node{
		home: home, setup: s, name: nodeName(s.Index), self: identity.FromSeed(s.Seed), hub: s.hub(),
		log:  cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		door: door{open: make(chan struct{}), changed: make(chan struct{}, 1), visitors: map[identity.Key]*visitor{}},
	}
	n.openDoor = sync.OnceFunc(func() { close(n.door.open) })
	// This locks the folder, so it comes before the cache is opened.
	if n.nats, err = n.startNATS(ctx, options); err != nil {
		return nil, err
	}
	n.advertised = n.nats.Relay()
	if len(advertise) == 0 {
		advertise = n.ownURLs(options)
	}
	n.advertised.URLs = advertise
	if n.state, err = projections.OpenHub(path(home, cacheDir), s.Owner.Sign, identity.NewSealer(n.self.Derive("cache")), n.log); err != nil {
		n.nats.Close()
		return nil, err
	}
	n.leader = hublink.Open(hublink.Config{Conn: n.nats.Calls(), Hub: n.hub.Keys, Self: n.self})
	return n, nil
}

func (n *node) serve(ctx context.Context, ready func()) error {
	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { n.keepDoor(ctx) })
	helpers.Go(func() { n.keepReporting(ctx, ready) })
	err := n.run(ctx)
	stop()
	helpers.Wait()
	n.leader.Close()
	n.nats.Close()
	return errors.Join(err, n.state.Close())
}

func (n *node) startNATS(ctx context.Context, options ServeOptions) (*hubnode.Node, error) {
	s, dir := n.setup, path(n.home, storeDir)
	switch {
	case len(options.NATS) > 0 && (options.Listen != "" || options.ListenNATS != "" || options.CertFile != "" || len(s.Routes) > 0):
		return nil, errors.New("with --nats the cluster has the ports and certificates: leave out --listen and --tls-cert, and --nodes at `qalsh hub init`")
	case len(options.NATS) > 0:
		return hubnode.Attach(ctx, hubnode.Outside{URLs: options.NATS, StoreDir: dir, Log: n.log})
	case len(s.Routes) == 0 && s.Index > 0:
		return nil, fmt.Errorf("the hub was set up with one node, so %s can serve only on an outside cluster: give --nats URL", n.name)
	}
	config := hubnode.Config{
		Secret: n.self, StoreDir: dir, Listen: cmp.Or(options.Listen, s.listen()), ListenNATS: options.ListenNATS,
		CertFile: options.CertFile, KeyFile: options.KeyFile, Peers: s.Routes, Admit: n.admit, Log: n.log,
	}
	if len(s.Routes) > 0 {
		config.Cluster = bindable(s.Routes[s.Index])
	}
	return hubnode.Start(config)
}

func (n *node) report(ctx context.Context) (head uint64, err error) {
	return n.leader.Report(ctx, fleet.NodeReport{Name: n.name, URLs: n.advertised.URLs, Applied: n.state.Position().Seq})
}

// keepReporting also keeps this home's pins at where the hub is served.
func (n *node) keepReporting(ctx context.Context, ready func()) {
	select {
	case <-n.door.open:
	case <-ctx.Done():
	}
	var pinned []string
	for ctx.Err() == nil {
		head, err := n.report(ctx)
		if err == nil {
			err = n.state.Reach(ctx, head)
		}
		if served := n.relay(); err == nil && !slices.Equal(served.URLs, pinned) {
			n.pin(served)
			if pinned == nil {
				n.log.Info("ready", "node", n.name, "url", strings.Join(n.advertised.URLs, ","), "hub", n.hub.Keys.Sign.Fingerprint())
				if ready != nil {
					ready()
				}
			}
			pinned = served.URLs
		} else if err != nil && ctx.Err() == nil {
			n.log.Warn("the hub has no leader", "cause", err)
		}
		select {
		case <-time.After(reportInterval):
		case <-ctx.Done():
		}
	}
}

// pin adds the address that the node has bound, since this machine may not reach the advertised one.
func (n *node) pin(served identity.Relay) {
	hub := n.hub
	hub.Relay = served
	hub.Relay.URLs = distinct(append(slices.Clone(served.URLs), rehost(n.nats.Relay().URLs, "127.0.0.1")...))
	err := (&fleet.Membership{Hub: hub}).Save(n.home, fleet.Node, fleet.NodeName)
	if err := errors.Join(err, pinForOwner(n.home, &hub)); err != nil {
		n.log.Warn("cannot note where the hub is served, so commands in this home may not find it", "error", err)
	}
}
