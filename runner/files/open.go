package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// The umask narrows these.
	newFileMode   = 0o666
	newFolderMode = 0o777
	// maxCreateAttempts bounds how often Open loses a race to create a file.
	maxCreateAttempts = 16
	entriesPerRead    = 1024
)

var errCrowded = fmt.Errorf("it has more than %d entries", MaxFolderEntries)

// Open opens a regular file of this machine for a redirection, with os.OpenFile's flags. Nothing
// is created or truncated until the path is known to lead within the scope.
// Here, and from RealDir and ReadDir, an error is a *RefusedError or a *fs.PathError.
func (s Scope) Open(abs string, flag int) (*os.File, error) {
	want := reading
	if flag&(os.O_WRONLY|os.O_RDWR|os.O_CREATE|os.O_TRUNC) != 0 {
		want = writing
	}
	for attempt := 1; ; attempt++ {
		file, err := at(s, "open", abs, want, func(r *route) (*os.File, error) {
			if flag&os.O_CREATE != 0 && len(r.missing) == 1 {
				// O_EXCL follows no link that has appeared since the walk.
				return openFileAt(r.folder().fd, r.name(), flag|os.O_EXCL, newFileMode, r.path())
			}
			opened, err := r.openFile(flag)
			file, _ := opened.(*os.File)
			return file, err
		})
		if !errors.Is(err, fs.ErrExist) || flag&os.O_EXCL != 0 || attempt == maxCreateAttempts {
			return file, err
		}
	}
}

// RealDir returns the path, without links, of a folder that may be entered.
func (s Scope) RealDir(abs string) (string, error) {
	return at(s, "chdir", abs, reading, func(r *route) (string, error) {
		if r.view != nil {
			return r.path(), r.checkFolder()
		}
		folder, err := r.openFolder(unix.O_PATH)
		if err != nil {
			return "", err
		}
		return r.path(), folder.Close()
	})
}

// ReadDir returns a folder's entries, sorted by name, without those that are hidden.
func (s Scope) ReadDir(abs string) ([]fs.DirEntry, error) {
	return at(s, "readdir", abs, reading, s.entries)
}

// at calls use with the route to abs, if the scope admits it.
func at[T any](s Scope, verb, abs string, want access, use func(*route) (T, error)) (value T, err error) {
	r, err := s.locate(abs, want)
	if err == nil {
		defer r.close()
		value, err = use(r)
	}
	if refused := new(*RefusedError); err != nil && !errors.As(err, refused) {
		err = &fs.PathError{Op: verb, Path: abs, Err: cause(err)}
	}
	return value, err
}

// readFolder returns all the entries of the folder at the route's end.
func (r *route) readFolder() ([]fs.DirEntry, error) {
	if r.view != nil {
		return r.readRemoteFolder()
	}
	folder, err := r.openFolder(os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	var all []fs.DirEntry
	for {
		batch, err := folder.ReadDir(entriesPerRead)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			return nil, err
		}
		if all = append(all, batch...); len(all) > MaxFolderEntries {
			return nil, errCrowded
		}
	}
}

func (s Scope) entries(r *route) ([]fs.DirEntry, error) {
	all, err := r.readFolder()
	if err != nil {
		return nil, err
	}
	var hidden []string
	for _, abs := range slices.Concat(s.Hidden, pathsOf(survey(r.view, s.Hidden))) {
		if path.Dir(abs) == r.path() {
			hidden = append(hidden, path.Base(abs))
		}
	}
	all = slices.DeleteFunc(all, func(entry fs.DirEntry) bool { return slices.Contains(hidden, entry.Name()) })
	slices.SortFunc(all, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return all, nil
}
