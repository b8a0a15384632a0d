package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"qalsh/events/identity"
)

// AdmitTimeout is how long an Admit may take over one login.
const AdmitTimeout = 3 * time.Second

// ErrNotAdmitted is a definite refusal of a key.
var ErrNotAdmitted = errors.New("this key is not admitted")

// Access is what a login key may do. It is fixed for the life of a connection,
// so disconnect the key to change it. The zero value allows nothing.
type Access struct {
	// Device, if set, is the signing key whose callers it may answer.
	Device identity.Key
	// Reach is the signing keys that it may call, the hub's among them.
	Reach []identity.Key
	// Everywhere lets it call every device, and the hub.
	Everywhere bool
}

// Admit decides a login, once the key has proved itself. It is called from any
// goroutine, and may wait until ctx ends to learn of a key that is new.
// ErrNotAdmitted refuses the key. Any other error means that it cannot tell:
// the connection is dropped with no word, and the client tries elsewhere.
type Admit func(ctx context.Context, login identity.Key) (Access, error)

// permissions keeps a caller to the subjects that carry its own login key.
func (a Access) permissions(login identity.Key) *server.Permissions {
	var publish, subscribe []string
	call := func(device string) {
		own := Route{Device: device, Login: login.String(), ID: Any}
		publish = append(publish, own.Subject(Hello), own.Subject(Up))
		subscribe = append(subscribe, own.Subject(Down), own.Takeover())
	}
	if a.Everywhere {
		call(Any)
	}
	for _, device := range a.Reach {
		call(device.Fingerprint())
	}
	if !a.Device.IsZero() {
		everyone := Callers(a.Device)
		publish = append(publish, everyone.Subject(Down))
		subscribe = append(subscribe, everyone.Subject(Hello), everyone.Subject(Up))
	}
	return &server.Permissions{Publish: only(publish), Subscribe: only(subscribe)}
}

func only(subjects []string) *server.SubjectPermission {
	if len(subjects) == 0 { // to NATS, an empty list allows everything
		return &server.SubjectPermission{Deny: []string{">"}}
	}
	return &server.SubjectPermission{Allow: subjects}
}
