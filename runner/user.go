package runner

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
)

// User is an account that commands can run as.
type User struct {
	Name, Home, Shell string
	UID, GID          int
	Groups            []int
}

// LookupUser finds an account by name. The empty name is this process's own
// user, which needs no entry in the user database, and whose home is $HOME.
func LookupUser(name string) (User, error) {
	if name == "" {
		return ownUser()
	}
	account, err := user.Lookup(name)
	if err != nil {
		return User{}, fmt.Errorf("run_as names no user of this machine; create the user or correct the name: %w", err)
	}
	groups, err := account.GroupIds()
	if err != nil {
		return User{}, fmt.Errorf("cannot list the groups of user %s: %w", name, err)
	}
	var ids []int
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.Atoi(text)
		if err != nil {
			return User{}, fmt.Errorf("user %s has an id that is not a number: %w", name, err)
		}
		ids = append(ids, id)
	}
	return User{Name: name, Home: account.HomeDir, Shell: loginShell(name), UID: ids[0], GID: ids[1], Groups: ids[2:]}, nil
}

func ownUser() (User, error) {
	own := User{Name: strconv.Itoa(os.Geteuid()), Home: "/", UID: os.Geteuid(), GID: os.Getegid()}
	if account, err := user.LookupId(own.Name); err == nil {
		own.Name, own.Home = account.Username, account.HomeDir
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		own.Home = filepath.Clean(home)
	}
	own.Shell = loginShell(own.Name)
	var err error
	own.Groups, err = os.Getgroups()
	return own, err
}

// loginShell reads the one field that os/user leaves out. A service account,
// whose shell only turns logins away, has none, and lines get a stand-in.
func loginShell(name string) string {
	passwd, _ := os.ReadFile("/etc/passwd") // without it, too, there is none
	for entry := range strings.Lines(string(passwd)) {
		fields := strings.Split(strings.TrimSpace(entry), ":")
		if len(fields) != 7 || fields[0] != name {
			continue
		}
		if base := filepath.Base(fields[6]); filepath.IsAbs(fields[6]) && base != "nologin" && base != "false" {
			return fields[6]
		}
	}
	return ""
}
