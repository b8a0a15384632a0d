package hub

import (
	"os"
	"testing"

	"qalsh/events/fleet"
	"qalsh/events/identity"
)

func TestAnOwnerElsewhereInvitesToWhereTheHubIsServed(t *testing.T) {
	t.Parallel()
	laptop := identity.Home(t.TempDir())
	n := &testNode{home: identity.Home(t.TempDir()), options: ServeOptions{Listen: "127.0.0.1:0"}}
	f := &testFleet{t: t}
	key := get(OwnerKey(laptop))(t)
	equal(t, get(OwnerKey(laptop))(t), key)
	get(Init(n.home, InitOptions{Owner: key}))(t)
	equal(t, n.home.Has(identity.Owner, fleet.OwnerName), false)
	f.start(n)
	token := get(OwnerToken(n.home))(t)
	refused(Own(n.home, token))(t, "is not in")
	get(Own(laptop, token))(t)
	equal(t, get(Status(t.Context(), laptop))(t).Leader, "node-1")

	n.stop()
	n.options = ServeOptions{Listen: n.advertised.URLs[0][len("wss://"):], Advertise: []string{freeAddress(t)}}
	f.start(n)
	var err error
	f.key, f.hub, err = fleet.LoadOwner(laptop)
	must(t, err)
	f.owner = f.dial(f.key)
	equal(t, f.invite(fleet.Terms{Role: identity.Device}).Hub.Relay.URLs, []string{"wss://" + n.options.Advertise[0]})
	get(Status(t.Context(), n.home))(t)

	second := identity.Home(t.TempDir())
	get(Init(second, InitOptions{Owner: key}))(t)
	refused(Own(laptop, get(OwnerToken(second))(t)))(t, "has another fleet")
	refused(Init(laptop, InitOptions{}))(t, "has another fleet")
}

func TestABadSetUpIsNamedAndLeavesNothing(t *testing.T) {
	home := identity.Home(t.TempDir())
	for says, options := range map[string]InitOptions{
		"one node or 3":          {Nodes: []string{"a:1", "b:1"}},
		"write the address as":   {Nodes: []string{"a"}},
		`dial "0.0.0.0:443"`:     {Nodes: []string{"0.0.0.0:443"}},
		"a:2 would serve two":    {Nodes: []string{"a:1", "a:2", "a:5"}},
		"one address for each":   {Nodes: []string{"a:1", "b:1", "c:1"}, Routes: []string{"a:2"}},
		"is not an owner's key:": {Owner: "abc"},
	} {
		refused(Init(home, options))(t, says)
	}
	refused(Join(home, "qalsh1_abc"))(t, "not a node's token")
	refused(0, Serve(t.Context(), home, ServeOptions{}))(t, "qalsh hub init")
	equal(t, len(get(os.ReadDir(string(home)))(t)), 0)

	get(Init(home, InitOptions{}))(t)
	refused(Init(home, InitOptions{}))(t, "holds a hub's node already")
	refused(NodeToken(home, 0))(t, "no node 0")
	refused(0, Serve(t.Context(), home, ServeOptions{Advertise: []string{":443"}}))(t, "nobody can dial")
	second := identity.Home(t.TempDir())
	token := get(NodeToken(home, 2))(t)
	refused(Join(second, token[:len(token)-3]))(t, "cut short")
	get(Join(second, token))(t)
	refused(0, Serve(t.Context(), second, ServeOptions{}))(t, "only on an outside cluster")
}
