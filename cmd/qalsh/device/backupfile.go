package device

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/identity"
)

// A backup, once decrypted, is its magic and then pieces, each after its length
// in 4 big-endian bytes: the manifest as JSON, every frame, and an empty one.
const (
	backupMagic = "qalsh backup 1\n"
	// maxManifestBytes bounds the files in a backup, the log aside.
	maxManifestBytes = 32 << 20
	// maxFrameBytes is NATS's limit on a message.
	maxFrameBytes = 1 << 20
)

// manifest is all of a device but its log.
type manifest struct {
	Device string      `json:"device"`
	Taken  events.Time `json:"taken"`
	// Files are those of the device's folder, its key among them.
	Files []savedFile `json:"files"`
	// Policy is named by its extension alone.
	Policy savedFile `json:"policy"`
}

type savedFile struct {
	Name string `json:"name"`
	Data []byte `json:"data"`
}

// belongsInBackup is false of the log, which is saved as frames, and of what can be made again.
func belongsInBackup(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	return !slices.Contains([]string{storeDir, cacheDir, jobsDir, scratchDir, daemonLog}, top) &&
		!strings.HasPrefix(top, replacedStore) && !strings.HasPrefix(top, ".")
}

func writePiece(to io.Writer, piece []byte) error {
	if _, err := to.Write(binary.BigEndian.AppendUint32(nil, uint32(len(piece)))); err != nil {
		return err
	}
	_, err := to.Write(piece)
	return err
}

func writeManifest(to io.Writer, m *manifest) error {
	encoded, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if len(encoded) > maxManifestBytes {
		return fmt.Errorf("the folder of %s holds over %d MiB besides its log: move out what is not qalsh's", m.Device, maxManifestBytes>>20)
	}
	if _, err := io.WriteString(to, backupMagic); err != nil {
		return err
	}
	return writePiece(to, encoded)
}

func unreadable(cause error) error {
	return fmt.Errorf("the backup is damaged or cut short (%w): use another copy", cause)
}

func readPiece(from io.Reader, limit uint32) ([]byte, error) {
	var length [4]byte
	if _, err := io.ReadFull(from, length[:]); err != nil {
		return nil, unreadable(err)
	}
	size := binary.BigEndian.Uint32(length[:])
	if size > limit {
		return nil, unreadable(fmt.Errorf("it has a piece of %d bytes", size))
	}
	piece := make([]byte, size)
	if _, err := io.ReadFull(from, piece); err != nil {
		return nil, unreadable(err)
	}
	return piece, nil
}

// readManifest trusts no name in it, since anyone can encrypt to a recipient.
func readManifest(from io.Reader) (*manifest, error) {
	magic := make([]byte, len(backupMagic))
	if n, err := io.ReadFull(from, magic); n == 0 && !errors.Is(err, io.EOF) {
		return nil, unreadable(err)
	} else if string(magic) != backupMagic {
		return nil, errors.New("the file is not a version 1 backup: give one that `qalsh backup` wrote, or upgrade qalsh if a later release did")
	}
	encoded, err := readPiece(from, maxManifestBytes)
	if err != nil {
		return nil, err
	}
	m := &manifest{}
	if err := json.Unmarshal(encoded, m); err != nil {
		return nil, unreadable(err)
	}
	if err := identity.CheckName(identity.Device, m.Device); err != nil {
		return nil, unreadable(err)
	}
	if m.Policy.Name != ".yaml" && m.Policy.Name != ".json" {
		return nil, unreadable(errors.New("it has no policy"))
	}
	for _, file := range m.Files {
		if !filepath.IsLocal(file.Name) || filepath.Clean(file.Name) != file.Name || !belongsInBackup(file.Name) {
			return nil, unreadable(fmt.Errorf("it has a file named %.80q", file.Name))
		}
	}
	return m, nil
}

// readFrames reads on to the end of the file, where age shows that nothing was cut off.
func readFrames(from *bufio.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for {
			stored, err := readPiece(from, maxFrameBytes)
			if err == nil && len(stored) == 0 {
				if _, err = from.ReadByte(); errors.Is(err, io.EOF) {
					return
				}
				err = unreadable(errors.Join(errors.New("it goes on after its last frame"), err))
			}
			if !yield(stored, err) || err != nil {
				return
			}
		}
	}
}
