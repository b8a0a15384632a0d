package bus

import (
	"strings"

	"qalsh/events/identity"
)

// NamePrefix and the device's fingerprint make up a server's name.
const NamePrefix = "qalsh-"

// Lane is one of the three subjects of a conversation.
type Lane string

// The lanes.
const (
	Hello Lane = "hello" // the caller's half of the handshake
	Up    Lane = "up"    // to the device
	Down  Lane = "down"  // to the caller
)

// Any stands for every login key, or every conversation.
const Any = "*"

// Route names a conversation: a device's fingerprint, a login key in hex, and
// the caller's id for it.
type Route struct{ Device, Login, ID string }

// NewRoute returns the route of one conversation, or of Any.
func NewRoute(device, login identity.Key, id string) Route {
	return Route{Device: device.Fingerprint(), Login: login.String(), ID: id}
}

// RouteOf reads the route from a subject that Subject could have made.
func RouteOf(subject string) (Route, bool) {
	tokens := strings.Split(subject, ".")
	if len(tokens) != 5 {
		return Route{}, false
	}
	return Route{Device: tokens[1], Login: tokens[2], ID: tokens[3]}, true
}

// Subject returns the NATS subject of a lane.
func (r Route) Subject(lane Lane) string {
	return "qalsh." + r.Device + "." + r.Login + "." + r.ID + "." + string(lane)
}

// Callers returns the route of every conversation with a device.
func Callers(device identity.Key) Route {
	return Route{Device: device.Fingerprint(), Login: Any, ID: Any}
}

// Takeover is the subject on which a hub's new leader tells every caller that
// its conversation with the last one is over.
func (r Route) Takeover() string { return "qalsh." + r.Device + ".takeover" }
