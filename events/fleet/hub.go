package fleet

import (
	"qalsh/events"
	"qalsh/events/identity"
)

// Hub is what every member of a fleet pins: how to reach the hub, its keys, and the owner's.
type Hub struct {
	Relay identity.Relay  `json:"relay"`
	Keys  identity.Public `json:"keys"` // of its services, which all its nodes share
	Owner identity.Public `json:"owner"`
}

// Token is what `qalsh hub invite` prints. With no delegation it only tells an
// owner whose key is kept elsewhere where the hub is.
type Token struct {
	Hub        Hub                        `json:"hub"`
	Delegation *events.Signed[Delegation] `json:"delegation"`
	Seed       identity.Key               `json:"seed"`
}
