package files

import (
	"errors"
	"hash/fnv"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/pkg/sftp"
	"golang.org/x/sys/unix"
)

const (
	// maxLookAhead bounds the names that are asked about at once.
	maxLookAhead = 128
	// packetBytes is the most that package sftp asks for in one request.
	packetBytes = 32 << 10
)

var errMoved = errors.New("a link took the place of part of its path while it was being opened")

// Remote is another host's files. SFTP names files by path alone, so a route
// there pins nothing: its links are followed and judged as they are here, but a
// process on the host can still swap one in between the look and the use.
type Remote struct {
	client *sftp.Client
	uid    int
	plain  func(abs string) bool
	// changing stands in for the file locks that SFTP lacks.
	changing sync.Mutex
}

// NewRemote returns the files that a client reaches as the user uid. plain tells
// what SFTP cannot: that a file has no second name and no ACL for a rename to lose.
func NewRemote(client *sftp.Client, uid int, plain func(abs string) bool) *Remote {
	return &Remote{client: client, uid: uid, plain: plain}
}

// view is what one walk has seen of a Remote, so that each name costs one question.
type view struct {
	*Remote
	mu   sync.Mutex
	seen map[string]sighting
	// failed is an error that says nothing about a file, such as a lost link.
	failed error
}

type sighting struct {
	stat unix.Stat_t
	err  error
}

// look starts a view, and asks at once about the names that a walk to abs is
// likely to need. It returns nil for this machine.
func (s Scope) look(abs string, write bool) (*view, error) {
	if s.Remote == nil {
		return nil, nil
	}
	remote, err := s.Remote()
	if err != nil {
		return nil, err
	}
	v := &view{Remote: remote, seen: map[string]sighting{}}
	wanted := slices.Concat([]string{abs}, s.Read, s.Write, s.Hidden)
	if write {
		for _, name := range protectedInHome {
			wanted = append(wanted, s.Home+"/"+name)
		}
	}
	asked := map[string]bool{}
	var asking sync.WaitGroup
	for _, name := range wanted {
		for name = path.Clean(name); path.IsAbs(name) && !asked[name] && len(asked) < maxLookAhead; name = path.Dir(name) {
			asked[name] = true
			ahead := name
			asking.Go(func() { _, _ = v.lstat(ahead) })
		}
	}
	asking.Wait()
	return v, nil
}

// RealPath is filepath.EvalSymlinks for an absolute path on the host.
func (r *Remote) RealPath(abs string) (string, error) {
	on, _ := Scope{Remote: func() (*Remote, error) { return r, nil }}.look(abs, false)
	route, err := walk(on, abs, true, nil)
	if err == nil && !route.exists() {
		err = &fs.PathError{Op: "lstat", Path: path.Join(route.last().path, route.missing[0]), Err: unix.ENOENT}
	}
	return route.path(), err
}

func (v *view) lstat(abs string) (unix.Stat_t, error) {
	v.mu.Lock()
	seen, ok := v.seen[abs]
	v.mu.Unlock()
	if !ok {
		info, err := v.client.Lstat(abs)
		if seen.err = v.note(err); err == nil {
			seen.stat = statOf(abs, info)
		}
		v.mu.Lock()
		v.seen[abs] = seen
		v.mu.Unlock()
	}
	return seen.stat, seen.err
}

func (v *view) forget(abs string) { delete(v.seen, abs) }

// note keeps an error that is not the server's answer, and returns it as errnoOf does.
func (v *view) note(err error) error {
	err = errnoOf(err)
	if _, answered := errors.AsType[unix.Errno](err); err != nil && !answered {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.failed = err
	}
	return err
}

// The next three also serve this machine, whose view is nil.

func (v *view) trouble() error {
	if v == nil {
		return nil
	}
	return v.failed
}

func (v *view) user() int {
	if v == nil {
		return os.Geteuid()
	}
	return v.uid
}

// stat follows links.
func (v *view) stat(abs string, stat *unix.Stat_t) error {
	if v == nil {
		return unix.Stat(abs, stat)
	}
	r, err := walk(v, abs, true, nil)
	if err != nil || !r.exists() {
		return unix.ENOENT
	}
	*stat = r.last().stat
	return nil
}

// statOf numbers a file by its path, since SFTP shows no inodes.
func statOf(abs string, info fs.FileInfo) unix.Stat_t {
	remote := info.Sys().(*sftp.FileStat)
	number := fnv.New64a()
	number.Write([]byte(abs))
	stat := unix.Stat_t{
		Ino: number.Sum64(), Mode: remote.Mode, Uid: remote.UID, Gid: remote.GID,
		Size: info.Size(), Mtim: unix.Timespec{Sec: int64(remote.Mtime)},
	}
	if abs == "/proc" {
		stat.Ino = procRootInode
	}
	return stat
}

// errnoOf puts a server's answer in the kernel's terms.
func errnoOf(err error) error {
	status, answered := errors.AsType[*sftp.StatusError](err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return unix.ENOENT
	case errors.Is(err, fs.ErrPermission):
		return unix.EACCES
	case !answered:
		return err
	case status.FxCode() == sftp.ErrSSHFxBadMessage:
		return unix.ENAMETOOLONG
	case status.FxCode() == sftp.ErrSSHFxOpUnsupported:
		return unix.EOPNOTSUPP
	}
	return unix.EREMOTEIO
}

// isGeneric reports whether the server said only that it failed.
func isGeneric(err error) bool { return errors.Is(errnoOf(err), unix.EREMOTEIO) }

// explain tells whether an attempt to create abs failed because it is there.
func (r *Remote) explain(err error, abs string) error {
	if isGeneric(err) {
		if _, missing := r.client.Lstat(abs); missing == nil {
			return unix.EEXIST
		}
	}
	return errnoOf(err)
}

func (r *route) enterRemote(parent *step, name string) error {
	abs := path.Join(parent.path, name)
	stat, err := r.view.lstat(abs)
	if err == nil {
		r.steps = append(r.steps, step{fd: -1, path: abs, stat: stat, inProc: within(abs, "/proc")})
	}
	return err
}

func (r *route) checkFolder() error {
	switch {
	case !r.exists():
		return unix.ENOENT
	case r.last().kind() != unix.S_IFDIR:
		return unix.ENOTDIR
	}
	return nil
}

func (r *route) readRemoteFolder() ([]fs.DirEntry, error) {
	if err := r.checkFolder(); err != nil {
		return nil, err
	}
	infos, err := r.view.client.ReadDir(r.path())
	if err != nil {
		return nil, errnoOf(err)
	}
	if len(infos) > MaxFolderEntries {
		return nil, errCrowded
	}
	entries := make([]fs.DirEntry, len(infos))
	for i, info := range infos {
		abs := path.Join(r.path(), info.Name())
		entries[i], r.view.seen[abs] = fs.FileInfoToDirEntry(info), sighting{stat: statOf(abs, info)}
	}
	return entries, r.view.checkDirect(r.path())
}

// checkDirect makes sure that a path which had no links when it was judged has none now.
func (r *Remote) checkDirect(abs string) error {
	now, err := r.client.RealPath(abs)
	if err == nil && now != abs {
		return errMoved
	}
	return errnoOf(err)
}

// remoteFile is an open file of a Remote.
type remoteFile struct{ *sftp.File }

// Read asks for one packet at a time of the kernel's files. Their reads come up
// short, which package sftp takes for the end when it has asked for several.
func (f remoteFile) Read(into []byte) (int, error) {
	if withinAny(f.Name(), []string{"/proc", "/sys"}) {
		into = into[:min(len(into), packetBytes)]
	}
	return f.File.Read(into)
}

// Sync does all that the server can.
func (f remoteFile) Sync() error {
	if err := errnoOf(f.File.Sync()); !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	return nil
}

func (r *Remote) open(abs string, flag int) (handle, error) {
	file, err := r.client.OpenFile(abs, flag&^unix.O_NONBLOCK)
	if isGeneric(err) && flag == os.O_RDWR {
		return nil, unix.ETXTBSY // the likeliest cause, and the one that has a way round
	}
	if err != nil {
		return nil, errnoOf(err)
	}
	if err := r.checkDirect(abs); err != nil {
		file.Close()
		return nil, err
	}
	return remoteFile{file}, nil
}

func (r *Remote) newDraft(folder string, mode uint32) (*draft, error) {
	d := &draft{remote: r, name: path.Join(folder, temporaryName())}
	var err error
	if d.file, err = r.open(d.name, os.O_RDWR|os.O_CREATE|os.O_EXCL); err != nil {
		return nil, err
	}
	if mode == newFileMode {
		return d, nil
	}
	// The mode that it was given shows the umask, whose bits for running are taken to be those for reading.
	var made unix.Stat_t
	if err = statOpen(d.file, &made); err == nil {
		err = changeMode(d.file, int64(mode&(made.Mode|made.Mode&0o444>>2)))
	}
	if err != nil {
		d.discard()
		return nil, err
	}
	return d, nil
}
