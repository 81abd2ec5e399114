//! What SQLite's result codes mean for a pipeline. Its messages name objects, never values.

use rowtide_model::Error;
use rusqlite::{ErrorCode, ffi};

/// An error, and whether rows have clashed. It lets `?` take the errors of both libraries.
#[derive(Debug)]
pub struct Fault {
    pub error: Error,
    pub clash: bool,
}

pub type Outcome<T> = Result<T, Fault>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self {
            error,
            clash: false,
        }
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(cause: rusqlite::Error) -> Self {
        let (code, message) = match cause {
            rusqlite::Error::SqliteFailure(code, Some(message)) => (code, message),
            rusqlite::Error::SqliteFailure(code, None) => (code, code.to_string()),
            // Its own text would quote the whole statement.
            rusqlite::Error::SqlInputError { error, msg, .. } => (error, msg),
            other => return Error::stop(other.to_string()).into(),
        };
        let error = match code.code {
            ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed => {
                Error::transient(message).help("end the other program's transaction on the file")
            }
            // These can end the transaction, so the pipeline must start again from its last commit.
            ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::OutOfMemory => {
                Error::transient(message)
            }
            ErrorCode::NotADatabase => {
                Error::stop(message).help("name a SQLite database, or a file that does not exist")
            }
            ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied => {
                Error::stop(message).help("let this user write the file and its folder")
            }
            ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch => Error::bad_record(message),
            _ => Error::stop(message),
        };
        Self {
            error: error.with_code(code.extended_code.to_string()),
            clash: matches!(
                code.extended_code.get(),
                ffi::SQLITE_CONSTRAINT_PRIMARYKEY
                    | ffi::SQLITE_CONSTRAINT_UNIQUE
                    | ffi::SQLITE_CONSTRAINT_ROWID
            ),
        }
    }
}
