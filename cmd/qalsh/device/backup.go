package device

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"filippo.io/age"

	"qalsh/events"
	"qalsh/events/identity"
)

// framesPerReplyBytes is about how much of the log one reply carries.
const framesPerReplyBytes = 512 << 10

// Saved describes a backup.
type Saved struct {
	Device string      `json:"device"`
	ID     string      `json:"id"`
	Taken  events.Time `json:"taken"`
	Frames uint64      `json:"frames"`
}

// Backup writes a device's keys, policy and sealed frames, encrypted with age,
// whether or not its daemon serves. What it has written by an error does not restore.
func Backup(ctx context.Context, home identity.Home, name string, to io.Writer, recipients ...age.Recipient) (_ *Saved, err error) {
	self, err := home.Load(identity.Device, name)
	if err != nil {
		return nil, err
	}
	m, err := place{home, name}.manifest()
	if err != nil {
		return nil, err
	}
	operator, err := Operate(ctx, home, name)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, operator.Close()) }()
	encrypted, err := age.Encrypt(to, recipients...)
	if err != nil {
		return nil, err
	}
	if err := writeManifest(encrypted, m); err != nil {
		return nil, err
	}
	saved := &Saved{Device: name, ID: self.SignKey().Fingerprint(), Taken: m.Taken}
	err = operator.Frames(ctx, func(stored []byte) error {
		saved.Frames++
		return writePiece(encrypted, stored)
	})
	if err != nil {
		return nil, err
	}
	if err := writePiece(encrypted, nil); err != nil {
		return nil, err
	}
	return saved, encrypted.Close()
}

func (p place) manifest() (*manifest, error) {
	s, err := p.settings()
	if err != nil {
		return nil, err
	}
	// One that does not load is saved as it is: the log matters more.
	policy := p.watch(s).Current()
	if policy.Text == "" && policy.Err != nil {
		return nil, fmt.Errorf("cannot save the policy of %s: %w", p.name, policy.Err)
	}
	m := &manifest{Device: p.name, Taken: events.Now(), Policy: savedFile{Name: ".yaml", Data: []byte(policy.Text)}}
	if filepath.Ext(policy.Path) == ".json" {
		m.Policy.Name = ".json"
	}
	return m, fs.WalkDir(os.DirFS(p.path("")), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case !belongsInBackup(name) && entry.IsDir():
			return fs.SkipDir
		case !belongsInBackup(name):
			return nil
		}
		if info, err := os.Stat(p.path(name)); err != nil || !info.Mode().IsRegular() {
			return nil //nolint:nilerr // a folder, the socket, or a file that has just been replaced
		}
		data, err := identity.ReadTrusted(p.path(name), identity.OwnerWrites)
		m.Files = append(m.Files, savedFile{name, data})
		return err
	})
}

// frames sends the whole log as it is stored, as fast as the operator takes it.
func (x *exchange) frames() (rest [][]byte, err error) {
	size := 0
	err = x.journal.Frames(x.ctx, 0, func(stored []byte) error {
		if rest, size = append(rest, stored), size+len(stored); size < framesPerReplyBytes {
			return nil
		}
		full := rest
		rest, size = nil, 0
		return x.paced(&events.Reply{Frames: full})
	})
	return rest, x.logFault(err)
}

func (x *exchange) archive() (*events.Archive, error) {
	report, err := x.journal.Archive(x.ctx)
	return report, x.logFault(err)
}

// logFault says that asking again will not help.
func (x *exchange) logFault(err error) error {
	if err != nil && x.ctx.Err() == nil {
		return invalid("%v", err)
	}
	return err
}
