package hubnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"qalsh/bus"
	"qalsh/bus/relay"
	"qalsh/events/identity"
)

// MinPayloadBytes is the max_payload that an outside cluster must allow, which is NATS's default.
const MinPayloadBytes = 1 << 20

const rejoinWait = 100 * time.Millisecond

// Outside describes a stock cluster, whose own credentials admit clients.
type Outside struct {
	// URLs may carry credentials, which Node.Relay leaves out.
	URLs []string
	// Calls joins the clients' account. What is unset comes from $QALSH_NATS_*.
	Calls relay.Credentials
	// Store joins the account that has JetStream. What is unset comes from
	// $QALSH_NATS_STORE_*. If that names no user, the hub joins it as Calls.
	Store relay.Credentials
	// StoreDir is this process's own folder. It is locked, and holds no stream.
	StoreDir string
	Log      *slog.Logger
}

// Attach connects to an outside cluster.
func Attach(ctx context.Context, outside Outside) (*Node, error) {
	if err := relay.CheckURLs(outside.URLs); err != nil {
		return nil, err
	}
	lock, err := bus.LockStore(outside.StoreDir)
	if err != nil {
		return nil, err
	}
	n := &Node{
		storeDir: outside.StoreDir, replicas: 1, relay: identity.Relay{Outside: true},
		log: cmp.Or(outside.Log, slog.New(slog.DiscardHandler)), release: func() { bus.UnlockStore(lock) },
	}
	for _, url := range outside.URLs {
		n.relay.URLs = append(n.relay.URLs, relay.WithoutUser(url))
	}
	n.open, n.stop = context.WithCancel(context.Background())
	if err := n.attach(ctx, outside); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Node) attach(ctx context.Context, outside Outside) error {
	// Tried once first, so that a wrong address or password is an error and not a wait.
	where, calls := identity.Relay{URLs: outside.URLs, Outside: true}, outside.Calls.OrEnv(relay.EnvPrefix)
	trial, err := relay.Connect(ctx, where, nil, relay.Options{Credentials: calls})
	if err != nil {
		return err
	}
	trial.Close()
	if n.calls, err = relay.Connect(ctx, where, nil, relay.Options{Credentials: calls, Forever: true, Log: n.log}); err != nil {
		return err
	}
	store, urls := outside.Store.OrEnv(relay.EnvPrefix+"STORE_"), n.relay.URLs
	if store.File == "" && store.User == "" && store.Cert == "" {
		store, urls = calls, outside.URLs
	}
	store.CA = cmp.Or(store.CA, calls.CA)
	if store.Cert == "" {
		store.Cert, store.Key = calls.Cert, calls.Key
	}
	security, err := store.Options()
	if err != nil {
		return err
	}
	n.joinStore = func(more ...nats.Option) (*nats.Conn, error) {
		return nats.Connect(strings.Join(urls, ","), slices.Concat(security, more, []nats.Option{
			nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.ReconnectWait(rejoinWait), nats.ReconnectJitter(rejoinWait, rejoinWait),
			nats.PingInterval(time.Second), nats.MaxPingsOutstanding(3), bus.WriteThrough(),
			nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { n.log.Warn("nats", "error", err) }),
		})...)
	}
	if n.store, err = n.joinStore(); err != nil {
		return fmt.Errorf("cannot join the NATS account that has JetStream: %w: check $%sSTORE_CREDS, or _USER and _PASSWORD", err, relay.EnvPrefix)
	}
	if n.store.ConnectedClusterName() != "" {
		n.replicas = ClusterSize
	}
	if err := checkStore(ctx, n.store); err != nil {
		return err
	}
	if n.name, err = loadName(n.storeDir, attached); err != nil {
		return err
	}
	return n.listenForBeats()
}

// checkStore reports the wrong settings that a client can see. A cluster that is electing passes.
func checkStore(ctx context.Context, store *nats.Conn) error {
	if store.MaxPayload() < MinPayloadBytes {
		return fmt.Errorf("the NATS cluster's max_payload is %d bytes: set it to at least %d", store.MaxPayload(), MinPayloadBytes)
	}
	api, err := jetstream.New(store)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err = api.AccountInfo(ctx); errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
		return fmt.Errorf("the hub's NATS account has no JetStream: enable it, or name a user whose account has it in $%sSTORE_USER or _CREDS", relay.EnvPrefix)
	}
	return nil
}
