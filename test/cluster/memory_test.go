package cluster

import (
	"testing"
	"time"

	"qalsh/bus/hubnode"
	"qalsh/bus/relay"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

func TestAnOnlineDeviceCostsTheHubLittleMemory(t *testing.T) {
	const devices, budget = 400, 200_000
	if rig.Race {
		t.Skip("the race detector multiplies memory")
	}
	addresses, err := rig.FreeAddresses(1)
	must(t, err)
	seed := identity.RandomKey()
	hub := startHub(t, settings{Seed: seed, Listen: addresses[0]})
	where := identity.Relay{URLs: []string{"wss://" + addresses[0]}, Certificate: hubnode.Certificate(identity.FromSeed(seed))}
	first := newCaller(t, seed, where, relay.Credentials{})
	first.served()

	before := hub.residentBytes()
	for range devices {
		_, err := newCaller(t, seed, where, relay.Credentials{}).dial(t.Context(), func([]byte) {})
		must(t, err)
	}
	time.Sleep(relay.PingInterval)
	each := (hub.residentBytes() - before) / devices
	if t.Logf("%d bytes for each device", each); each > budget {
		t.Errorf("that is more than %d", budget)
	}
}
