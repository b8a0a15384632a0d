package bus

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"qalsh/events/identity"
)

// door decides who logs in, to which account and with which permissions.
type door struct {
	admit    Admit
	password string // of this process's own connections; it is never stored or sent outside

	nats         *server.Server
	store, calls *server.Account

	serving atomic.Bool
	started chan struct{} // closed once serving has been set either way
	start   sync.Once

	mu          sync.Mutex
	connections map[identity.Key][]uint64 // some may have closed since
}

func newDoor(admit Admit, password string) *door {
	return &door{admit: admit, password: password, started: make(chan struct{}), connections: map[identity.Key][]uint64{}}
}

func (d *door) attach(nats *server.Server) error {
	store, storeErr := nats.LookupAccount(StoreAccount)
	calls, callsErr := nats.LookupAccount(CallsAccount)
	d.nats, d.store, d.calls = nats, store, calls
	return errors.Join(storeErr, callsErr)
}

func (d *door) setServing(serving bool) {
	d.serving.Store(serving)
	d.start.Do(func() { close(d.started) })
}

// Check implements server.Authentication.
func (d *door) Check(client server.ClientAuthentication) bool {
	claim := client.GetOpts()
	if subtle.ConstantTimeCompare([]byte(claim.Password), []byte(d.password)) == 1 {
		account := d.calls
		if claim.Username == StoreAccount {
			account = d.store
		}
		client.RegisterUser(&server.User{Account: account})
		return true
	}
	login, ok := provenKey(claim, client.GetNonce())
	if !ok {
		return false
	}
	// Counted before Admit is asked, so that a Disconnect in between cannot miss it.
	if !d.awaitServing() || !d.count(login, client.GetID()) {
		d.drop(client.GetID()) // with no word, since a refusal would read as "revoked"
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), AdmitTimeout)
	defer cancel()
	access, err := d.admit(ctx, login)
	if err != nil {
		if d.uncount(login, client.GetID()); !errors.Is(err, ErrNotAdmitted) {
			d.drop(client.GetID())
		}
		return false
	}
	client.RegisterUser(&server.User{Account: d.calls, Permissions: access.permissions(login)})
	return true
}

// provenKey returns the login key, if the client has signed the nonce with it.
func provenKey(claim *server.ClientOpts, nonce []byte) (identity.Key, bool) {
	raw, keyErr := nkeys.Decode(nkeys.PrefixByteUser, []byte(claim.Nkey))
	signature, signatureErr := base64.RawURLEncoding.DecodeString(claim.Sig)
	if keyErr != nil || signatureErr != nil || len(raw) != len(identity.Key{}) {
		return identity.Key{}, false
	}
	login := identity.Key(raw)
	return login, login.Verify(nonce, signature)
}

func (d *door) awaitServing() bool {
	select {
	case <-d.started:
	case <-time.After(LoginTimeout):
	}
	return d.serving.Load()
}

func (d *door) count(login identity.Key, id uint64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	open := slices.DeleteFunc(d.connections[login], func(other uint64) bool {
		return other == id || d.nats.GetClient(other) == nil
	})
	room := len(open) < MaxConnectionsPerKey
	if room {
		open = append(open, id)
	}
	d.connections[login] = open
	return room
}

func (d *door) uncount(login identity.Key, id uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.connections[login] = slices.DeleteFunc(d.connections[login], func(other uint64) bool { return other == id })
	if len(d.connections[login]) == 0 {
		delete(d.connections, login)
	}
}

func (d *door) disconnect(login identity.Key) {
	d.mu.Lock()
	ids := d.connections[login]
	delete(d.connections, login)
	d.mu.Unlock()
	for _, id := range ids {
		d.drop(id)
	}
}

// admitted returns the ids of outside connections, some of which may have closed.
func (d *door) admitted() (ids []uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, open := range d.connections {
		ids = append(ids, open...)
	}
	return ids
}

func (d *door) drop(id uint64) {
	_ = d.nats.DisconnectClientByID(id) // it fails only if the connection has gone already
}
