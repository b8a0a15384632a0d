package hub

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"qalsh/bus"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/projections/registry"
)

// reviewInterval is how often the door looks at the keys whose welcome can run out.
const reviewInterval = time.Second

// door decides a node's logins, from its own copy of the registry.
type door struct {
	open    chan struct{} // closed once the node has read the log
	changed chan struct{}

	mu       sync.Mutex
	visitors map[identity.Key]*visitor // the tokens and guests that were let in
}

type visitor struct {
	reach []identity.Key
	// lapsed gives one review's grace, so that the answer to a token's last use still arrives.
	lapsed bool
}

var errStarting = errors.New("the node has not read the hub's log yet")

// admit refuses a key only once it has all that the leader had, since the key may be a moment old.
func (n *node) admit(ctx context.Context, login identity.Key) (bus.Access, error) {
	select {
	case <-n.door.open:
	case <-ctx.Done():
		return bus.Access{}, errStarting
	}
	if access, ok := n.letIn(login); ok {
		return access, nil
	}
	head, err := n.report(ctx)
	if err == nil {
		err = n.state.Reach(ctx, head)
	}
	if access, ok := n.letIn(login); ok {
		return access, nil
	}
	if err != nil {
		return bus.Access{}, errors.New("no leader says whether the key is new") // not wrapped: it must not read as a refusal
	}
	return bus.Access{}, bus.ErrNotAdmitted
}

func (n *node) letIn(login identity.Key) (bus.Access, bool) {
	n.door.mu.Lock()
	defer n.door.mu.Unlock()
	access, member := n.access(login)
	if member {
		return access, true
	}
	if len(access.Reach) > 0 && n.door.visitors[login] == nil {
		n.door.visitors[login] = &visitor{reach: access.Reach}
	}
	return access, len(access.Reach) > 0
}

// access is what a login key may do now. A member's is fixed until its keys are retired.
func (n *node) access(login identity.Key) (access bus.Access, member bool) {
	services := []identity.Key{n.hub.Keys.Sign}
	switch login {
	case n.hub.Owner.Login:
		return bus.Access{Everywhere: true}, true
	case n.hub.Keys.Login:
		return bus.Access{Reach: services}, true
	}
	n.state.View(func(r *registry.Registry) {
		now := events.Now()
		known, ok := r.Member(login)
		switch member = ok && !known.Retired && known.Keys.Login == login; {
		case member && known.Role == identity.Agent:
			access.Everywhere = true
		case member:
			access = bus.Access{Device: known.Keys.Sign, Reach: services}
		case r.Usable(r.Token(login), now):
			access.Reach = services
		default:
			access.Reach = r.Hosts(login, now)
		}
	})
	return access, member
}

// keepDoor drops the visitors whose reach has changed. They may connect again, to the new one.
func (n *node) keepDoor(ctx context.Context) {
	ticker := time.NewTicker(reviewInterval)
	defer ticker.Stop()
	for {
		var due bool
		select {
		case <-ctx.Done():
			return
		case <-n.door.changed:
		case <-ticker.C:
			due = true
		}
		for _, login := range n.review(due) {
			n.nats.Disconnect(login)
		}
	}
}

func (n *node) review(due bool) (dropped []identity.Key) {
	n.door.mu.Lock()
	defer n.door.mu.Unlock()
	for login, v := range n.door.visitors {
		access, member := n.access(login)
		grew, shrank := member || !covers(v.reach, access.Reach), !covers(access.Reach, v.reach)
		if grew || shrank && due && v.lapsed {
			delete(n.door.visitors, login)
			dropped = append(dropped, login)
		} else if due {
			v.lapsed = shrank
		}
	}
	return dropped
}

func covers(all, some []identity.Key) bool {
	return slices.Equal(all, some) || !slices.ContainsFunc(some, func(key identity.Key) bool { return !slices.Contains(all, key) })
}
