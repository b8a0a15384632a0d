package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own limit on the links in one path.
const maxLinks = 40

// within reports whether a clean, absolute path is root or lies under it.
func within(path, root string) bool {
	rest, ok := strings.CutPrefix(path, root)
	return ok && (rest == "" || rest[0] == '/' || root == "/")
}

func withinAny(path string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return within(path, root) })
}

// holdsAny reports whether any of paths is root or lies under it.
func holdsAny(root string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return within(path, root) })
}

// outermost cleans the absolute paths, sorts them, and drops those under another.
func outermost(paths []string) []string {
	var clean, kept []string
	for _, path := range paths {
		if filepath.IsAbs(path) {
			clean = append(clean, filepath.Clean(path))
		}
	}
	slices.Sort(clean)
	for _, path := range clean {
		if !withinAny(path, kept) {
			kept = append(kept, path)
		}
	}
	return kept
}

// route is where a path really leads, and the links on the way there.
type route struct {
	real  string
	links []Layer
}

// follow resolves an absolute path. Names that do not exist yet are kept as they are.
func follow(path string) route {
	found := route{real: "/"}
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(found.real, name)
		target, err := os.Readlink(next)
		if err != nil || len(found.links) == maxLinks {
			found.real = next
			continue
		}
		found.links = append(found.links, Layer{Kind: link, Path: next, Source: target})
		if filepath.IsAbs(target) {
			found.real = "/"
		}
		rest = target + "/" + rest
	}
	return found
}

// realPaths returns where the paths lead, leaving out those that lead under another.
func realPaths(paths []string) []string {
	var found []string
	for _, path := range paths {
		found = append(found, follow(path).real)
	}
	return outermost(found)
}

// hasLinkIn reports whether the route depends on a link under one of roots.
func (r route) hasLinkIn(roots []string) bool {
	return slices.ContainsFunc(r.links, func(l Layer) bool { return withinAny(l.Path, roots) })
}

// Watch notices when a plan no longer fits the file system. A mount holds for
// one file: when an editor renames a new one into its place, the mount is gone.
type Watch struct {
	paths []string
	files []fileID
}

// fileID tells files apart even where an inode's number is used again. A missing file's is zero.
type fileID struct {
	major, minor uint32
	inode        uint64
	born         unix.StatxTimestamp
	mode         uint16
}

func identify(path string) fileID {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME|unix.STATX_MODE, &stat) != nil {
		return fileID{}
	}
	return fileID{stat.Dev_major, stat.Dev_minor, stat.Ino, stat.Btime, stat.Mode}
}

func (w *Watch) add(paths ...string) {
	for _, path := range paths {
		w.paths, w.files = append(w.paths, path), append(w.files, identify(path))
	}
}

// addLinked watches those paths that pass through a link, which may come to lead elsewhere.
func (w *Watch) addLinked(paths []string) {
	for _, path := range paths {
		if len(follow(path).links) > 0 {
			w.add(path)
		}
	}
}

// Changed reports whether a watched path has appeared, gone, changed its mode or been replaced.
func (w *Watch) Changed() bool {
	for i, path := range w.paths {
		if identify(path) != w.files[i] {
			return true
		}
	}
	return false
}
