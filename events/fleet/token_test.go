package fleet

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
)

func TestATokenIsReadOnlyWholeAndAsSigned(t *testing.T) {
	owner := identity.NewSecret()
	hub := Hub{Owner: owner.Public(), Relay: identity.Relay{URLs: []string{"wss://hub.example.com:443"}}}
	textOf := func(terms Terms, change func(*Token)) string {
		token := NewToken(hub, owner, terms, events.Now())
		change(token)
		return token.Text()
	}
	many, keep := Terms{Role: identity.Device, Labels: []string{"role=web"}, Uses: 5, TTL: time.Hour}, func(*Token) {}
	token := NewToken(hub, owner, many, events.Now())
	text := token.Text()
	if read, err := ParseToken(" " + text[:40] + "\n" + text[40:]); err != nil || !reflect.DeepEqual(read, token) {
		t.Fatalf("got %+v, %v", read, err)
	}
	invite := identity.Invite{Device: "web", Agent: "worker"}.Token()
	if !IsToken(text[:30]) || IsToken(invite) {
		t.Error("a token and an invite are not told apart")
	}
	for _, c := range []struct{ text, says string }{
		{invite, "not a fleet's token"},
		{text[:len(text)-2], "cut short"},
		{textOf(many, func(t *Token) { t.Delegation.Body.Uses++ }), "not one that the fleet's owner signed"},
		{textOf(many, func(t *Token) { t.Seed[0]++ }), "not one that the fleet's owner signed"},
		{textOf(Terms{Role: identity.Device, Name: "web", Uses: 2}, keep), "exactly one"},
		{textOf(Terms{Role: identity.Agent, Uses: 1}, keep), "not a valid agent name"},
		{textOf(Terms{Role: identity.Owner, Uses: 1}, keep), "a device or an agent"},
	} {
		if _, err := ParseToken(c.text); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %q in it", err, c.says)
		}
	}
}
