package events

import (
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"qalsh/events/identity"
	"qalsh/events/line"
)

// Header is the part of a request that its caller signs. It commits to the
// action as it runs and as it is shown, so a receipt can prove the second
// without revealing the first.
type Header struct {
	Version  int64        `json:"version"`
	ID       string       `json:"req_id"`
	Caller   identity.Key `json:"caller"`
	Device   identity.Key `json:"device"`
	Time     Time         `json:"time"`
	MaxCents int64        `json:"max_cents"`
	Shown    Hash         `json:"shown"`
	Full     Hash         `json:"full"`
}

// Label implements Statement.
func (Header) Label() string { return "request" }

// Ref names a request for all time: ids belong to their caller.
type Ref struct {
	Caller identity.Key `json:"caller"`
	ID     string       `json:"req_id"`
}

// Request is a signed header and the action that it commits to.
type Request struct {
	Header Signed[Header] `json:"header"`
	Action Action         `json:"action"`
	// Salt keeps masked values from being guessed from Header.Full.
	Salt identity.Key `json:"salt"`
}

// NewRequest signs an action for one device.
func NewRequest(caller *identity.Secret, device identity.Key, id string, at Time, maxCents int64, action Action) *Request {
	r := &Request{Action: action, Salt: identity.RandomKey()}
	r.Header = Sign(caller, Header{
		Version: Version, ID: id, Caller: caller.SignKey(), Device: device, Time: at, MaxCents: maxCents,
		Shown: HashOf(action.Shown()), Full: r.fullHash(),
	})
	return r
}

func (r *Request) fullHash() Hash { return HashOf(&Request{Action: r.Action, Salt: r.Salt}) }

// Commits reports whether the header's hash of the full action is this action's.
func (r *Request) Commits() bool { return r.Header.Body.Full == r.fullHash() }

// Ref returns the request's name.
func (r *Request) Ref() Ref { return Ref{Caller: r.Header.Body.Caller, ID: r.Header.Body.ID} }

// Verify checks that caller signed this request, and returns its shown form.
func (r *Request) Verify(caller identity.Key) (*Action, error) {
	header := &r.Header.Body
	if header.Version != Version {
		return nil, fmt.Errorf("the request has format version %d and this device reads %d: run the same release of qalsh on both", header.Version, Version)
	}
	if err := CheckID(header.ID); err != nil {
		return nil, err
	}
	if year := header.Time.Std().Year(); year < 1970 || year > 9999 {
		return nil, errors.New("the request's time is not a date: check the caller's clock")
	}
	if header.Caller != caller || !r.Header.SignedBy(caller) {
		return nil, errors.New("the request is not signed by the key that this connection proved")
	}
	shown := r.Action.Shown()
	if !r.Commits() || header.Shown != HashOf(shown) {
		return nil, errors.New("the request's action is not the one that its header signs")
	}
	return shown, nil
}

// Shown returns the form of an action that transcripts hold: assigned values
// and standard input masked, and all text valid UTF-8, which JSON needs.
func (a *Action) Shown() *Action {
	shown := *a
	shown.Stdin, shown.StdinBytes = nil, int64(len(a.Stdin))
	shown.Argv = slices.Clone(a.Argv)
	shown.Line = line.Mask(a.Line)
	texts := []*string{&shown.Line, &shown.Chat}
	for i := range shown.Argv {
		texts = append(texts, &shown.Argv[i])
	}
	if a.File != nil {
		file := *a.File
		shown.File = &file
		texts = append(texts, (*string)(&file.Verb), &file.Path, &file.Content, &file.OldText, &file.NewText, &file.Hash, &file.Name)
	}
	for _, text := range texts {
		*text = strings.ToValidUTF8(*text, "\uFFFD")
	}
	return &shown
}

// NewID returns a fresh request id. Ids sort by time, which keeps a device's
// index writing to few pages.
func NewID() string {
	return fmt.Sprintf("%011x-%s", time.Now().UnixMilli(), strings.ToLower(rand.Text()[:12]))
}

var validID = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:@+=-]*$`)

// CheckID refuses an id that is unsafe to print or to pass as an argument.
func CheckID(id string) error {
	if len(id) > MaxIDBytes || !validID.MatchString(id) {
		return fmt.Errorf("%.40q is not a valid id: use up to %d letters, digits and _ . : @ + = -, starting with a letter or digit", id, MaxIDBytes)
	}
	return nil
}
