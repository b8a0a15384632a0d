// Package fleet is the owner's word: which keys are the fleet's devices and
// agents, and how far each agent reaches. All of it is signed, so the hub that
// stores and relays it can withhold it, but cannot forge it.
package fleet

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/identity"
)

// MaxLabels bounds a device's labels.
const MaxLabels = 32

// checkNewcomer refuses the names that mean something else to a caller or in a log.
func checkNewcomer(role identity.Role, name string) error {
	switch {
	case role == identity.Device && name == "local":
		return errors.New("local is the name of the device that every home makes for itself: choose another")
	case role == identity.Device && strings.HasPrefix(name, "workspace-") && isHex(name[strings.LastIndex(name, "-")+1:], workspaceDigits):
		return errors.New("that name could be taken for the device of a folder's workspace: choose another")
	case role == identity.Device && isHex(name, len(identity.Key{}.Fingerprint())):
		return errors.New("that name could be taken for a device's id: choose another")
	case role == identity.Agent && name == OwnerName:
		return errors.New("in a device's log, " + OwnerName + " is the name of the fleet's owner: invite the agent under another")
	}
	return identity.CheckName(role, name)
}

// workspaceDigits end the name that `qalsh mcp --workspace` gives a folder's device.
const workspaceDigits = 8

func isHex(s string, digits int) bool {
	return len(s) == digits && strings.Trim(s, "0123456789abcdef") == ""
}

// Delegation lets the holder of an enrolment token speak for the owner, about its own keys.
type Delegation struct {
	Owner identity.Key  `json:"owner"`
	Role  identity.Role `json:"role"`
	// Token is the public half of the token's secret, which the hub never sees.
	Token identity.Public `json:"token"`
	// Name is "" on a token for many devices, each of which names itself.
	Name string `json:"name"`
	// Labels are the device's, as KEY=VALUE. With none, a device chooses its own.
	Labels  []string    `json:"labels"`
	Uses    int64       `json:"uses"`
	Issued  events.Time `json:"issued"`
	Expires events.Time `json:"expires"`
}

// Label implements events.Statement.
func (Delegation) Label() string { return "delegation" }

// Enrolment is a newcomer's name, keys and labels, signed with its token.
type Enrolment struct {
	Name   string          `json:"name"`
	Keys   identity.Public `json:"keys"`
	Labels []string        `json:"labels"`
	At     events.Time     `json:"at"`
}

// Label implements events.Statement.
func (Enrolment) Label() string { return "enrolment" }

// Card is a device's or agent's keys on the owner's word.
type Card struct {
	Delegation events.Signed[Delegation] `json:"delegation"`
	Enrolment  events.Signed[Enrolment]  `json:"enrolment"`
	// Proof is the enrolment signed by the newcomer's own key, so that nobody enrols another's.
	Proof []byte `json:"proof"`
}

// NewCard enrols self under a token's delegation.
func NewCard(delegation events.Signed[Delegation], token, self *identity.Secret, name string, labels []string, now events.Time) *Card {
	enrolment := Enrolment{Name: name, Keys: self.Public(), Labels: slices.Sorted(slices.Values(labels)), At: now}
	return &Card{Delegation: delegation, Enrolment: events.Sign(token, enrolment), Proof: events.Sign(self, enrolment).Signature}
}

// Verify checks that the owner delegated, and that the enrolment keeps within the delegation.
func (c *Card) Verify(owner identity.Key, role identity.Role) error {
	delegation, enrolment := &c.Delegation.Body, &c.Enrolment.Body
	proof := events.Signed[Enrolment]{Body: *enrolment, Signature: c.Proof}
	if err := errors.Join(checkNewcomer(role, enrolment.Name), CheckLabels(enrolment.Labels)); err != nil {
		return err
	}
	switch {
	case delegation.Owner != owner || !c.Delegation.SignedBy(owner):
		return errors.New("its token is not from the fleet's owner")
	case !c.Enrolment.SignedBy(delegation.Token.Sign) || !proof.SignedBy(enrolment.Keys.Sign):
		return errors.New("its keys are not the ones that were enrolled")
	case delegation.Role != role:
		return fmt.Errorf("its token enrols a %s", delegation.Role)
	case delegation.Name != enrolment.Name && (delegation.Name != "" || role != identity.Device):
		return fmt.Errorf("its token is for the name %q", delegation.Name)
	case enrolment.At > delegation.Expires:
		return errors.New("its token had expired")
	case len(delegation.Labels) > 0 && !slices.Equal(enrolment.Labels, slices.Sorted(slices.Values(delegation.Labels))):
		return fmt.Errorf("its token fixes its labels as %q", delegation.Labels)
	}
	return nil
}

var validLabel = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_./-]*=[A-Za-z0-9][A-Za-z0-9_./-]*$`)

const maxLabelBytes = 127

// CheckLabels refuses labels that are not KEY=VALUE, or that give one key twice.
func CheckLabels(labels []string) error {
	if len(labels) > MaxLabels {
		return fmt.Errorf("a device can have at most %d labels", MaxLabels)
	}
	keys := map[string]bool{}
	for _, label := range labels {
		if len(label) > maxLabelBytes || !validLabel.MatchString(label) {
			return fmt.Errorf("%.80q is not a label: write KEY=VALUE, in letters, digits and _ . / -", label)
		}
		key, _, _ := strings.Cut(label, "=")
		if keys[key] {
			return fmt.Errorf("the label %s is given twice", key)
		}
		keys[key] = true
	}
	return nil
}
